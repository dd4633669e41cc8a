//! The `--json` output of every command. It is a promise: a key may be added, but none may go or change its meaning.
//!
//! After adding one, run these tests with `INSTA_UPDATE=always`, and read the change in `snapshots/`.

mod snapshot;

use std::fs;

use lastgood::debugger::{Body, Device, Graph, GraphNode, Recording};
use lastgood::memory::Group;
use tempfile::{TempDir, tempdir};

use self::snapshot::Snapshot;
use super::debugging::{broken_run, debug, with_trainer};
use super::lifecycle::{flip_middle, largest_pack};
use super::*;

/// A run of three attempts: one imported a data set, one crashed after a NaN at step 3, and one resumed from step 1.
fn eventful() -> (TempDir, Run) {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("d.txt"), "1 1:0.5\n0 2:1\n").unwrap();
    lastgood(dir.path(), "import run d.txt --page-size 1", 0);
    let open = |rate: f64| {
        let options = Options::new().config(Value::map([("rate", rate)])).environment(Value::map([("host", "a")]));
        options.open(dir.path().join("run")).unwrap()
    };
    let train = |run: &Run, step: u64, last: f32| {
        let head = [step as f32, last];
        run.record_batch(step, Value::from("rows")).unwrap();
        let recorded = Recording::new("head", TensorView::vector(&head)).op("Linear").values(true);
        run.record(step, [recorded, Recording::new("tail", TensorView::vector(&[last]))]).unwrap();
        run.log(step, [("loss", f64::from(last))]).unwrap();
        run.commit(step, State::new().put("weights", TensorView::vector(&head))).unwrap();
    };

    let run = open(0.5);
    let (mut node, mut graph, mut device) = (GraphNode::default(), Graph::default(), Device::default());
    (node.name, node.op, node.inputs) = ("head".into(), "Linear".into(), vec!["input".into()]);
    (graph.name, graph.nodes) = ("net".into(), vec![node]);
    (device.server, device.backend, device.graphs) = ("trainer".into(), "cpu".into(), vec!["net".into()]);
    run.record_graph(0, graph, device).unwrap();
    run.watch("tensor_overflow@head".parse().unwrap()).unwrap();
    for (step, last) in (1..).zip([0.5, 0.25, f32::NAN]) {
        train(&run, step, last);
    }
    run.abort().unwrap();

    let run = open(0.25);
    run.resume(1).unwrap();
    run.counters().unwrap().set_limit(Group::Device, 4096);
    run.counters().unwrap().reserve(0, Group::Device, 1024).unwrap();
    run.sessions().start().unwrap().store(1, "kept", TensorView::vector(&[1u8])).unwrap();
    train(&run, 2, 0.75);
    (dir, run)
}

#[test]
fn ls_show_fork_push_pull_and_migrate() {
    let (dir, run) = eventful();
    let skipped = Value::List(vec![Value::map([("epoch", 0), ("position", 1)])]);
    let facts = [("step", 2.into()), ("to_step", 1.into()), ("cause", "data".into()), ("fault", "loss was nan".into())];
    let rollback = Value::map(facts.into_iter().chain([("skipped", skipped), ("attempt", 3.into())]));
    run.set_note("rollbacks", &Value::List(vec![rollback])).unwrap();
    let new = || Snapshot::new(dir.path(), &[]);
    new().run("fork run fork --step good", 0).check("fork");
    let url = format!("file://{}/bucket", dir.path().display());
    let places = || Snapshot::new(dir.path(), &["url", "from", "to"]);
    let copy = |line: &str| report(dir.path(), &line.replace("URL", &url), 0);
    places().add("lastgood push fork URL --json", copy("push fork URL")).check("push");
    places().add("lastgood pull URL copy --json", copy("pull URL copy")).check("pull");
    Options::new().mirror(&url).open(dir.path().join("copy")).and_then(|run| run.close()).unwrap();
    let shown = places().run("show run", 0).run("show fork", 0).run("show copy", 0);
    drop(broken_run(&dir.path().join("broken")));
    let shown = shown.add(
        "with a NaN",
        serde_json::json!({ "non_finite_from": report(dir.path(), "show broken", 0)["non_finite_from"] }),
    );
    shown.check_but("show", &[".mirror.failure"]);
    fs::remove_dir_all(dir.path().join("copy")).unwrap();
    new().run("migrate fork --dry-run", 0).check("migrate");
    fs::write(dir.path().join("fork/FORMAT"), "?").unwrap();
    new().run("ls", 1).check("ls");
}

#[test]
fn scalars_and_tensor() {
    let (dir, run) = eventful();
    let next = follow(dir.path(), "scalars run loss", 1, || run.log(3, [("loss", 7.0)]).and(run.flush()).unwrap());
    let new = || Snapshot::new(dir.path(), &[]);
    new().run("scalars run", 0).run("scalars run loss --attempt 2", 0).add("with --follow", next).check("scalars");
    new()
        .run("tensor run", 0)
        .run("tensor run head --compare --slice [:]", 0)
        .run("tensor run weights --histogram --attempt 2", 0)
        .check("tensor");
}

#[test]
fn media() {
    let (dir, run) = eventful();
    let image = lastgood::Media::image([1, 1, 1], [0]).with_caption("black");
    run.log_media(2, "dot", image).and_then(|()| run.flush()).unwrap();
    let lines = ["media run", "media run dot", "media run --to out"];
    lines.iter().fold(Snapshot::new(dir.path(), &["bytes"]), |it, line| it.run(line, 0)).check("media");
}

#[test]
fn events() {
    let (dir, run) = eventful();
    run.stream(StreamKind::WatchpointHit).put(2, Body::Recheck).unwrap();
    run.stream(StreamKind::Data).put(2, Value::from("notice")).unwrap();
    run.close().unwrap();
    let streams = StreamKind::ALL.iter().filter(|stream| **stream != StreamKind::Command);
    let streams = streams.map(|stream| format!("events run {stream} --attempt all"));
    // Only a debugger's `run to` gives the state a node, and the snapshot of `debug` has one.
    streams
        .fold(Snapshot::new(dir.path(), &[]), |it, line| it.run(&line, 0))
        .check_but("events", &[".events.body.node"]);
}

#[test]
fn events_of_a_steered_trainer() {
    with_trainer(|folder, _| {
        debug(folder, "debug run", "pause\nwatch tensor_overflow\nunwatch 9\n", 2);
        let mut snapshot = Snapshot::new(folder, &["step", "to"]);
        // The detach that follows these may still be on its way.
        for (line, count) in [("events run data", 3), ("events run command", 2)] {
            let mut document = report(folder, line, 0);
            document["events"].as_array_mut().unwrap().truncate(count);
            snapshot = snapshot.add(&format!("lastgood {line} --json"), document);
        }
        snapshot.check("events_steered");
    });
}

#[test]
fn replay_and_debug() {
    let (dir, _run) = eventful();
    let new = || Snapshot::new(dir.path(), &[]);
    drop(broken_run(&dir.path().join("broken")));
    let rerun = report(dir.path(), "replay broken", 1)["rerun_command"].take();
    new()
        .add("with a NaN on the timeline", serde_json::json!({ "rerun_command": rerun }))
        .run("replay run", 0)
        .run("replay run --attempt 2 --watch tensor_overflow@head --watch tensor_all_zero@none", 1)
        .check("replay");

    let script = "run to scaled\nwatch tensor_overflow@head\nstatus\nrun -1\nhits\ntensors\nview head\nhelp quit";
    let out = debug(dir.path(), "debug broken --json", script, 1).0;
    assert_eq!(out.lines().count(), script.lines().count());
    let answers = script.lines().zip(out.lines().map(|line| serde_json::from_str(line).unwrap()));
    answers.fold(Snapshot::new(dir.path(), &["help"]), |it, (line, answer)| it.add(line, answer)).check("debug");
}

#[test]
fn dismiss_and_unwatch() {
    let dir = tempdir().unwrap();
    let run = Run::open(dir.path().join("run")).unwrap();
    for text in ["tensor_too_large:max_gt=1@loss", "tensor_too_large:max_gt=2@loss"] {
        run.watch(text.parse().unwrap()).unwrap();
    }
    for step in 1..=4 {
        run.log(step, [("loss", step as f64)]).and_then(|()| run.commit(step, State::new())).unwrap();
    }
    run.abort().unwrap();
    let lines = ["unwatch run 1", "dismiss run 1", "dismiss run"];
    lines.iter().fold(Snapshot::new(dir.path(), &[]), |it, line| it.run(line, 0)).check("amend");
    assert_eq!(report(dir.path(), "show run", 0)["status"], "crashed");
    assert_has(&lastgood(dir.path(), "dismiss run 3", 2).1, &["watchpoint 3", "1, 2"]);
}

#[test]
fn diff() {
    let (dir, _run) = eventful();
    let make = |name: &str, tail: &[f32]| {
        let run = Run::open(dir.path().join(name)).unwrap();
        run.record(1, [Recording::new("tail", TensorView::vector(tail))]).unwrap();
        run.log(1, [("other", 1.0)]).unwrap();
    };
    make("moved", &[1.0]);
    make("longer", &[1.0, 1.0]);
    Snapshot::new(dir.path(), &[])
        .run("diff run run", 0)
        .run("diff run run --attempt-a 2", 1)
        .run("diff run run --attempt-b 2 --tolerance 0.125", 1)
        .run("diff run moved --tolerance 0.125", 1)
        .run("diff run longer", 1)
        .check("diff");
}

#[test]
fn gc_verify_and_repair() {
    let dir = tempdir().unwrap();
    let (run, new) = (dir.path().join("run"), || {
        Snapshot::new(
            dir.path(),
            &["bytes", "file", "detail", "old_journal", "rebuilt", "lost", "lost_entries", "items"],
        )
    });
    resumed_run(&run).close().unwrap();
    new().run("gc run --abandoned --dry-run", 0).check("gc");

    let whole = new().run("verify run", 0);
    flip_middle(&largest_pack(&run));
    let damaged = whole.run("verify run", 1);
    flip_middle(&run.join("journal"));
    damaged.run("verify run", 1).check("verify");

    let rebuilt = new().run("repair run", 1);
    let bare = dir.path().join("bare");
    resumed_run(&bare).close().unwrap();
    fs::remove_dir_all(bare.join("db")).unwrap();
    flip_middle(&bare.join("journal"));
    // How much is lost depends on the entry that holds the middle byte.
    let lost = report(dir.path(), "repair bare", 1)["lost"][0].take();
    rebuilt.add("with db/ gone too", serde_json::json!({ "lost": [lost] })).check("repair");
}

#[test]
fn import_export_and_place() {
    let (dir, run) = eventful();
    run.close().unwrap();
    let new = || Snapshot::new(dir.path(), &[]);
    new()
        .run("export run w.safetensors", 0)
        .run("export run loss.csv", 0)
        .run("export run rows.txt", 0)
        .check("export");
    import::write_dump(&dir.path().join("dump"));
    let imports = ["a w.safetensors", "b loss.csv", "c rows.txt", "d dump"];
    imports.iter().fold(new(), |it, line| it.run(&format!("import {line}"), 0)).check("import");

    let rack = "{ name = 'rack', level = 'rack' }, { name = 'a', parent = 'rack', locality = 'hall',";
    fs::write(dir.path().join("t.toml"), place::TOPOLOGY.replace("{ name = 'a',", rack)).unwrap();
    new().run("place run --topology t.toml", 0).check("place");
}

#[test]
fn demo_and_ui() {
    let dir = tempdir().unwrap();
    let demo = Snapshot::new(dir.path(), &["step", "resumed_from", "held_out_accuracy"]).run("demo run", 0);
    demo.check_but("demo", &[".differences", ".mirror"]);

    let mut server = command(dir.path(), "ui --port 0 --json").stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(server.stdout.take().unwrap()).lines().next();
    server.kill().and_then(|()| server.wait()).unwrap();
    let address = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
    Snapshot::new(dir.path(), &["url"]).add("lastgood ui --json", address).check("ui");
}
