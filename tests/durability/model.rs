//! Random operations on a run and on a model of it in memory.

use std::collections::BTreeMap;
use std::path::Path;

use lastgood::debugger::{Body, Position, StreamKind};
use lastgood::memory::{Counter, Group};
use lastgood::session::Space;
use lastgood::{Run, State, TensorView, Value, Which};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{assert_whole, noise, place};

const NAMES: [&str; 2] = ["a", "b"];
const STREAMS: [StreamKind; 2] = [StreamKind::Data, StreamKind::Tensor];

/// Stands for some bytes. There are few, so that they recur; some are empty, some inline, some packed.
type Seed = u64;

fn bytes(seed: Seed) -> Vec<u8> {
    noise(seed, [0, 10, 4096, 9000][seed as usize % 4])
}

#[derive(Clone, Debug)]
enum Op {
    Start,
    End(usize),
    Put(usize, usize, Seed),
    Remove(usize, usize),
    Stash(usize, usize, Seed),
    ClearStash(usize),
    Snapshot(usize),
    Reserve(u64),
    Release(u64),
    Log(u64, i8),
    Emit(usize, Seed),
    Clean(usize),
    Commit { advance: u64, seed: Seed, blocking: bool },
    Resume(Option<usize>),
    Reopen { without_db: bool },
}

fn op() -> impl Strategy<Value = Op> {
    let (pick, name, seed) = (|| 0..8usize, || 0..2usize, || 0..8u64);
    prop_oneof![
        3 => Just(Op::Start),
        1 => pick().prop_map(Op::End),
        5 => (pick(), name(), seed()).prop_map(|(session, name, seed)| Op::Put(session, name, seed)),
        1 => (pick(), name()).prop_map(|(session, name)| Op::Remove(session, name)),
        3 => (pick(), name(), seed()).prop_map(|(session, name, seed)| Op::Stash(session, name, seed)),
        1 => pick().prop_map(Op::ClearStash),
        1 => pick().prop_map(Op::Snapshot),
        2 => (0..100u64).prop_map(Op::Reserve),
        1 => (0..100u64).prop_map(Op::Release),
        4 => (0..3u64, any::<i8>()).prop_map(|(ahead, value)| Op::Log(ahead, value)),
        3 => (name(), seed()).prop_map(|(stream, seed)| Op::Emit(stream, seed)),
        1 => name().prop_map(Op::Clean),
        5 => (0..3u64, seed(), any::<bool>()).prop_map(|(advance, seed, blocking)| Op::Commit { advance, seed, blocking }),
        3 => proptest::option::of(pick()).prop_map(Op::Resume),
        3 => any::<bool>().prop_map(|without_db| Op::Reopen { without_db }),
    ]
}

#[derive(Clone, Default, PartialEq)]
struct Contents {
    variables: BTreeMap<String, Vec<u8>>,
    stash: BTreeMap<String, Vec<u8>>,
}

impl Contents {
    fn of(space: &Space) -> Self {
        let variables = space.variables().map(|v| (v.name.clone().unwrap(), v.tensor.as_ref().unwrap()));
        Contents {
            variables: variables.map(|(name, tensor)| (name, tensor.to_bytes().unwrap())).collect(),
            stash: space.stash().map(|(_, name, tensor)| (name.into(), tensor.to_bytes().unwrap())).collect(),
        }
    }
}

/// What a commit saves.
#[derive(Clone)]
struct Image {
    sessions: BTreeMap<u64, Contents>,
    reserved: u64,
}

impl Default for Image {
    fn default() -> Self {
        Image { sessions: BTreeMap::from([(0, Contents::default())]), reserved: 0 }
    }
}

impl Image {
    fn start(&mut self, id: u64) {
        self.sessions.insert(id, Contents { variables: self.sessions[&0].variables.clone(), ..Contents::default() });
    }

    fn pick(&mut self, pick: usize) -> (u64, &mut Contents) {
        let index = pick % self.sessions.len();
        self.sessions.iter_mut().nth(index).map(|(id, contents)| (*id, contents)).unwrap()
    }
}

#[derive(Default)]
struct Model {
    live: Image,
    durable: Image,
    checkpoints: BTreeMap<u64, Image>,
    snapshots: BTreeMap<u64, Contents>,
    scalars: BTreeMap<u64, f64>,
    streams: [(Position, Vec<(Position, Body)>); 2],
    last_session: u64,
    last_session_at_open: u64,
}

impl Model {
    fn step(&self) -> u64 {
        self.checkpoints.keys().last().copied().unwrap_or(0)
    }

    fn apply(&mut self, op: Op, run: &mut Run, path: &Path) {
        let sessions = run.sessions().clone();
        let session = |id| sessions.get(id).unwrap();
        match op {
            Op::Start => {
                // A thread holds one session at most.
                let id = std::thread::scope(|scope| scope.spawn(|| sessions.start().unwrap().id()).join().unwrap());
                self.last_session += 1;
                assert_eq!(id, self.last_session);
                self.live.start(id);
                self.durable.start(id);
            }
            Op::End(pick) => match self.live.pick(pick).0 {
                0 => assert!(sessions.end(0).is_err()),
                id => {
                    sessions.end(id).unwrap();
                    self.live.sessions.remove(&id);
                    self.durable.sessions.remove(&id);
                }
            },
            Op::Put(pick, name, seed) => {
                let (id, contents) = self.live.pick(pick);
                session(id).put(NAMES[name], TensorView::vector(&bytes(seed))).unwrap();
                contents.variables.insert(NAMES[name].into(), bytes(seed));
            }
            Op::Remove(pick, name) => {
                let (id, contents) = self.live.pick(pick);
                assert_eq!(session(id).remove(NAMES[name]).unwrap(), contents.variables.remove(NAMES[name]).is_some());
            }
            Op::Stash(pick, name, seed) => {
                let (id, contents) = self.live.pick(pick);
                session(id).store(1, NAMES[name], TensorView::vector(&bytes(seed))).unwrap();
                contents.stash.insert(NAMES[name].into(), bytes(seed));
            }
            Op::ClearStash(pick) => {
                let (id, contents) = self.live.pick(pick);
                session(id).clear_stash().unwrap();
                contents.stash.clear();
            }
            Op::Snapshot(pick) => {
                let (id, contents) = self.live.pick(pick);
                assert!(self.snapshots.insert(session(id).snapshot().unwrap(), contents.clone()).is_none());
            }
            Op::Reserve(size) => {
                run.counters().unwrap().reserve(0, Group::Device, size).unwrap();
                self.live.reserved += size;
            }
            Op::Release(size) => {
                let left = self.live.reserved.checked_sub(size);
                assert_eq!(run.counters().unwrap().release(0, Group::Device, size).is_ok(), left.is_some());
                self.live.reserved = left.unwrap_or(self.live.reserved);
            }
            Op::Log(ahead, value) => {
                run.log(self.step() + ahead, [("loss", value.into())]).unwrap();
                self.scalars.insert(self.step() + ahead, value.into());
            }
            Op::Emit(stream, seed) => {
                let body = Body::from(Value::Bytes(bytes(seed)));
                let position = run.stream(STREAMS[stream]).put(self.step(), body.clone()).unwrap();
                let (tail, events) = &mut self.streams[stream];
                assert_eq!(position, std::mem::replace(tail, position.next()));
                events.push((position, body));
            }
            Op::Clean(stream) => {
                let tail = &mut self.streams[stream].0;
                *tail = Position::new(tail.epoch + 1, 0);
                assert_eq!(run.stream(STREAMS[stream]).clean().unwrap(), *tail);
            }
            Op::Commit { advance, seed, blocking } => {
                let (step, weights) = (self.step() + advance, bytes(seed));
                let state = State::new().put("weights", TensorView::vector(&weights));
                if blocking { run.commit(step, state) } else { run.commit_async(step, state).map(drop) }.unwrap();
                self.live.pick(0).1.variables.insert("weights".into(), weights);
                self.durable = self.live.clone();
                self.checkpoints.insert(step, self.live.clone());
            }
            Op::Resume(pick) => self.resume(pick, run),
            Op::Reopen { without_db } => {
                run.close().unwrap();
                if without_db {
                    std::fs::remove_dir_all(path.join("db")).unwrap();
                }
                *run = Run::open(path).unwrap();
                (self.live, self.last_session_at_open) = (self.durable.clone(), self.last_session);
                self.check(run, &self.live);
            }
        }
    }

    fn resume(&mut self, pick: Option<usize>, run: &Run) {
        let chosen = pick.and_then(|pick| self.checkpoints.keys().copied().cycle().nth(pick));
        let resumed = run.resume(chosen.map_or(Which::Newest, Which::Step)).unwrap();
        let step = chosen.unwrap_or(self.step());
        assert_eq!(resumed.map(|checkpoint| checkpoint.step()), self.checkpoints.get(&step).map(|_| step));
        self.checkpoints.retain(|at, _| *at <= step);
        self.scalars.retain(|at, _| *at <= step);
        if let Some(image) = self.checkpoints.get(&step) {
            (self.live, self.durable) = (image.clone(), image.clone());
        } else {
            for image in [&mut self.live, &mut self.durable] {
                image.sessions.retain(|id, _| *id == 0 || *id > self.last_session_at_open);
            }
        }
        self.check(run, &self.live);
    }

    fn check(&self, run: &Run, image: &Image) {
        assert_eq!(run.steps().unwrap(), Vec::from_iter(self.checkpoints.keys().copied()));
        for (step, saved) in &self.checkpoints {
            assert!(Contents::of(run.load(*step).unwrap().base()) == saved.sessions[&0], "checkpoint {step}");
        }
        let sessions = run.sessions();
        assert_eq!(sessions.live().unwrap(), Vec::from_iter(image.sessions.keys().copied().skip(1)));
        for (id, contents) in &image.sessions {
            assert!(Contents::of(&sessions.get(*id).unwrap().space().unwrap()) == *contents, "session {id}");
        }
        for (id, contents) in &self.snapshots {
            assert!(Contents::of(&sessions.snapshot(*id).unwrap()) == *contents, "snapshot {id}");
        }
        assert_eq!(run.counters().unwrap().usage(Counter::Device(0)).used_bytes, image.reserved);
        let named = !run.timeline().scalar_names().unwrap().is_empty();
        let series = if named { run.scalars("loss").unwrap() } else { Default::default() };
        assert_eq!(BTreeMap::from_iter(series.steps.into_iter().zip(series.values)), self.scalars);
        for (kind, (tail, events)) in STREAMS.iter().zip(&self.streams) {
            let stream = run.stream(*kind);
            assert_eq!(stream.tail().unwrap(), *tail);
            let read = stream.read(Position::default(), usize::MAX).unwrap();
            assert!(Vec::from_iter(read.into_iter().map(|event| (event.position, event.body))) == *events, "{kind}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_run_agrees_with_its_model(ops in proptest::collection::vec(op(), 1..60)) {
        let (_folder, path) = place();
        let (mut run, mut model) = (Run::open(&path).unwrap(), Model::default());
        for op in ops {
            model.apply(op, &mut run, &path);
        }
        model.check(&run, &model.live);
        model.check(&Run::open_readonly(&path).unwrap(), &model.durable);
        assert_whole(&path);
    }
}
