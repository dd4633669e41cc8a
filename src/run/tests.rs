//! What only a test inside the crate can bring about: a stalled disk, and data of a later release.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::format::records::{Block, ChunkRef, Parts};
use crate::format::tables::BLOCKS;
use crate::store::{Batch, RunDir};
use crate::{Gc, Options, Run, State, TensorView};

#[test]
fn logging_goes_on_while_a_commit_a_merge_or_a_new_journal_waits_for_the_disk() {
    let jobs: [fn(&Run) -> crate::Result<()>; 3] = [
        |run| run.commit(1, State::new().put("w", TensorView::vector(&[7; 9000]))),
        |run| run.core.history.merge(true),
        |run| run.core.store.db.compact_journal(),
    ];
    for job in jobs {
        let (folder, armed) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
        let ((stall, stalled), (release, released)) = (crossbeam_channel::bounded(0), crossbeam_channel::bounded(0));
        let trap = armed.clone();
        let dir = RunDir::hooked(folder.path(), move |call, path| {
            if call == "sync" && path.to_string_lossy().contains("journal") && trap.swap(false, SeqCst) {
                stall.send(()).unwrap();
                released.recv_timeout(Duration::from_secs(60)).expect("logging has waited for the disk");
            }
            Ok(())
        });
        let run = Options::new().open_in(dir).unwrap();
        let values = Vec::from_iter((0..5000).map(|index| (format!("name {index}"), 1.0)));
        (0..3).try_for_each(|_| run.log(1, &values).and_then(|()| run.flush())).unwrap();
        armed.store(true, SeqCst);
        std::thread::scope(|scope| {
            scope.spawn(|| job(&run).unwrap());
            stalled.recv().unwrap();
            (2..200).for_each(|step| run.log(step, &values).unwrap());
            release.send(()).unwrap();
        });
        assert_eq!(run.scalars("name 7").unwrap().steps.len(), 199);
    }
}

#[test]
fn history_of_an_unknown_kind_survives_gc_and_a_fork() {
    let folder = tempfile::tempdir().unwrap();
    let (path, fork, key) = (folder.path().join("run"), folder.path().join("fork"), ("scents".to_owned(), 0, 1, 1));
    let (run, mut batch) = (Run::open(&path).unwrap(), Batch::default());
    let parts = Parts::Inline(vec![vec![7; 9000]]);
    batch.put_block(key.clone(), Block { count: 1, min_step: 1, max_step: 1, non_finite: false, pattern: 0, parts }, 0);
    run.core.store.db.write(batch).and_then(|()| run.commit(1, State::new())).and_then(|()| run.close()).unwrap();
    Run::gc(&path, &Gc { abandoned: true, old_epochs: true, values: true, ..Gc::default() }).unwrap();
    Run::open_readonly(&path).unwrap().fork(&fork, 1).unwrap();
    std::fs::remove_dir_all(path).unwrap();

    assert!(Run::verify(&fork, |_, _| ()).unwrap().findings.is_empty());
    let run = Run::open_readonly(&fork).unwrap();
    let store = &run.core.store;
    let Parts::Bundled(bundle) = store.db.read(|view| view.get(BLOCKS, &key)).unwrap().unwrap().owned().parts else {
        panic!("the block is in no pack");
    };
    let chunks = store.blobs.contents(&bundle).unwrap().parts.remove(0).1;
    assert_eq!(store.blobs.read_bytes(&chunks).unwrap()[..], [7; 9000]);

    let error = store.blobs.read_bytes(&[ChunkRef { codec: *b"brotli\0\0", ..chunks[0] }]).unwrap_err();
    assert!(error.to_string().contains("brotli"), "{error}");
}
