//! Everything that a read can reach is walked. `gc` removes what the walk misses, a fork leaves it behind, and
//! `verify` does not read it.

use std::collections::BTreeMap;

use lastgood::debugger::{Position, Recording, StreamKind};
use lastgood::session::Space;
use lastgood::{Gc, Options, Result, Run, State, TensorView, Value, Which};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

/// Does one of the things that store bytes. Few seeds are used, so that equal bytes have several owners.
fn act(run: &Run, step: &mut u64, (action, seed): (u8, u64)) -> Result<()> {
    let (bytes, sessions) = (noise(seed, 6000), run.sessions());
    let tensor = TensorView::vector(&bytes);
    let session = || sessions.current().or_else(|_| sessions.start());
    match action {
        0..=2 => {
            *step += 1;
            run.commit(*step, State::new().put("w", tensor).set("large", noise(seed + 100, 5000)))
        }
        3 => sessions.base().put(seed as i64, tensor).map(drop),
        4 => session()?.put("own", tensor).map(drop),
        5 => session()?.store(1, "stashed", tensor),
        6 => session()?.snapshot().map(drop),
        7 => sessions.end(session()?.id()),
        8 => run.record(*step, [Recording::new("x", tensor).values(true)]),
        9 => run.stream(StreamKind::ALL[seed as usize % 2]).put(*step, Value::Bytes(noise(seed, 300_000))).map(drop),
        10 => {
            write_dataset(run, seed as f32);
            Ok(())
        }
        _ => {
            let steps = run.steps()?;
            let which = steps.get(seed as usize % steps.len().max(1)).map_or(Which::Newest, |&step| step.into());
            run.resume(which).map(|checkpoint| *step = checkpoint.map_or(0, |it| it.step()))
        }
    }
}

fn read_space(space: &Space) -> Vec<u8> {
    let variables = space.variables().filter_map(|variable| variable.tensor.as_ref());
    variables.chain(space.stash().map(|(_, _, tensor)| tensor)).flat_map(|it| it.to_bytes().unwrap()).collect()
}

/// Every byte that the public calls give, by where it was found.
fn read_everything(run: &Run) -> BTreeMap<String, Vec<u8>> {
    let (mut found, sessions) = (BTreeMap::new(), run.sessions());
    for attempt in run.attempts().unwrap() {
        let timeline = run.timeline_of(attempt.id).unwrap();
        for info in timeline.checkpoints().unwrap() {
            let checkpoint = timeline.load(info.step).unwrap();
            let Value::Bytes(large) = checkpoint.value("large").unwrap() else { panic!("it is not bytes") };
            found.insert(
                format!("checkpoint {} {}", info.attempt, info.step),
                [read_space(checkpoint.base()), large.clone()].concat(),
            );
        }
        let recordings = timeline.recordings();
        for record in recordings.tensors(0..=u64::MAX).unwrap().map(Result::unwrap) {
            found.insert(
                format!("record {:x}", record.hash),
                recordings.values(&record).unwrap().unwrap().to_bytes().unwrap(),
            );
        }
    }
    for id in sessions.live().unwrap().into_iter().chain([0]) {
        found.insert(format!("session {id}"), read_space(&sessions.get(id).unwrap().space().unwrap()));
    }
    for (id, _) in sessions.snapshots().unwrap() {
        found.insert(format!("snapshot {id}"), read_space(&sessions.snapshot(id).unwrap()));
    }
    for &kind in &StreamKind::ALL[..2] {
        for event in run.stream(kind).read(Position::default(), usize::MAX).unwrap() {
            let lastgood::debugger::Body::Value(Value::Bytes(bytes)) = event.body else { continue };
            found.insert(format!("{kind} {}", event.position), bytes);
        }
    }
    if !run.dataset_names().unwrap().is_empty() {
        found.insert("data set".into(), bytemuck::cast_slice(&read_dataset(run)).to_vec());
    }
    found
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_can_be_read_is_kept_forked_and_verified(actions in prop::collection::vec((0..12u8, 0..8u64), 1..30)) {
        let (folder, path) = place();
        let (run, mut step) = (Options::new().retention(last(2)).open(&path).unwrap(), 0);
        actions.into_iter().chain([(0, 9)]).for_each(|action| act(&run, &mut step, action).unwrap());
        run.close().unwrap();
        let before = read_everything(&Run::open_readonly(&path).unwrap());

        Run::gc(&path, &Gc::default()).unwrap();
        let run = Run::open_readonly(&path).unwrap();
        assert!(read_everything(&run) == before);

        let fork = folder.path().join("fork");
        run.fork(&fork, Which::Newest).unwrap();
        let inherited = read_everything(&Run::open_readonly(&fork).unwrap());
        assert!(inherited.iter().all(|(name, bytes)| before.get(name) == Some(bytes)));
        let lost = before.keys().filter(|name| !inherited.contains_key(*name));
        assert_eq!(lost.filter(|name| name.starts_with('s') || *name == "data set").count(), 0);
        assert_whole(&fork);

        // After a gc every pack holds something that can be read, so `verify` must notice the loss of each.
        let all = packs(&path);
        all.iter().for_each(|pack| std::fs::remove_file(pack).unwrap());
        assert_eq!(Run::verify(&path, |_, _| ()).unwrap().findings.len(), all.len());
    }
}
