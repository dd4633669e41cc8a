//! Sessions, variable spaces, the stash and snapshots.

use lastgood::session::{Footprint, Session};
use lastgood::{Error, Run, State, TensorView, Which};

use crate::support::{crash, elsewhere, floats, fresh, host, refused};

fn read(session: &Session, node: i64) -> Vec<f32> {
    session.get(node).unwrap().unwrap().to_vec().unwrap()
}

#[test]
fn ids_are_never_reused_even_after_a_crash() {
    let (_folder, run) = fresh();
    assert_eq!(run.sessions().start().unwrap().id(), 1);
    run.sessions().end(1).unwrap();
    assert_eq!(run.sessions().start().unwrap().id(), 2);
    let run = crash(run);
    refused!(run.sessions().current(), Error::NoSession);
    assert_eq!(run.sessions().start().unwrap().id(), 3);
    assert_eq!(run.sessions().live().unwrap(), [2, 3]);
    assert_eq!(elsewhere(|| run.sessions().resume(2).and_then(|_| run.sessions().current())).unwrap().id(), 2);
}

#[test]
fn writes_stay_on_their_side() {
    let (_folder, run) = fresh();
    let (sessions, base) = (run.sessions(), run.sessions().base());
    base.put(-1, floats(&[1.0])).unwrap();
    let [a, b] = [(); 2].map(|()| elsewhere(|| sessions.start().unwrap()));
    a.put(-1, floats(&[9.0])).unwrap();
    base.put(-1, floats(&[5.0])).unwrap();
    assert_eq!(read(&a, -1), [9.0]);
    sessions.end(a.id()).unwrap();
    assert_eq!((read(&b, -1), read(&base, -1)), (vec![1.0], vec![5.0]));
    refused!(a.get(-1), Error::UnknownSession { .. });

    run.commit(1, State::new()).unwrap();
    let run = crash(run);
    assert_eq!(read(&run.sessions().get(b.id()).unwrap(), -1), [1.0]);
    assert_eq!(read(&run.sessions().base(), -1), [5.0]);
}

#[test]
fn a_thread_has_one_session_which_any_thread_can_end() {
    let (_folder, run) = fresh();
    let sessions = run.sessions();
    assert_eq!(sessions.start().unwrap().id(), 1);
    refused!(sessions.start(), Error::AlreadyBound { id: 1, .. });
    elsewhere(|| {
        refused!(sessions.current(), Error::NoSession);
        assert_eq!(sessions.live().unwrap(), [1]);
        sessions.end(1).unwrap();
    });
    assert!(sessions.live().unwrap().is_empty());
    refused!(sessions.current(), Error::NoSession);
    for wrong in [0, 1, 77] {
        refused!(sessions.end(wrong), Error::UnknownSession { id, .. } if id == wrong);
    }
    assert_eq!(sessions.start().unwrap().id(), 2);
}

#[test]
fn variables_are_counted_by_class_and_found_three_ways() {
    let (_folder, run) = fresh();
    let base = run.sessions().base();
    base.put_named(-1, "w", TensorView::new(&[2, 3], &[1f32; 6]).unwrap()).unwrap();
    base.put((4, 0), floats(&[1.0, 2.0])).unwrap();
    base.put((4, 1), TensorView::vector(&[3f64])).unwrap();
    base.placeholder(-2, None).unwrap();
    let copy = run.sessions().start().unwrap().space().unwrap();
    run.commit(1, State::new()).unwrap();
    let run = crash(run);
    for space in [copy, run.sessions().base().space().unwrap()] {
        assert!(matches!(space.external(), Footprint { entries: 2, bytes: 24, .. }));
        assert!(matches!(space.internal(), Footprint { entries: 2, bytes: 16, .. }));
        assert!(matches!(space.total(), Footprint { entries: 4, bytes: 40, .. }));
        for found in [space.get(-1), space.get((-1, 0)), space.get("w")] {
            assert_eq!(found.unwrap().shape(), [2, 3]);
            assert_eq!(found.unwrap().to_vec::<f32>().unwrap(), [1.0; 6]);
        }
        assert!(space.variable(-2).unwrap().tensor.is_none());
    }
}

#[test]
fn put_and_remove_act_on_id_pair_and_name_together() {
    let (_folder, run) = fresh();
    let base = run.sessions().base();
    base.placeholder(-1, Some("w")).unwrap();
    base.put((-1, 0), floats(&[2.0])).unwrap();
    assert_eq!(base.get("w").unwrap().unwrap().to_vec::<f32>().unwrap(), [2.0]);
    base.put("w", floats(&[3.0])).unwrap();
    refused!(base.put_named(-2, "w", floats(&[4.0])), Error::Invalid(_));
    assert_eq!(read(&base, -1), [3.0]);
    assert!(base.remove(-1).unwrap());
    assert!(!base.remove("w").unwrap());
    assert_eq!((base.space().unwrap().total(), host(&run).used_bytes), (Footprint::default(), 0));
}

#[test]
fn the_stash_overwrites_keeps_and_clears() {
    let (_folder, run) = fresh();
    let base = run.sessions().base();
    base.store(1, "m", floats(&[6.0])).unwrap();
    base.store(1, "m", floats(&[7.0])).unwrap();
    for _ in 0..2 {
        assert_eq!(base.extract(1, "m").unwrap().unwrap().to_vec::<f32>().unwrap(), [7.0]);
    }
    assert!(base.extract(2, "m").unwrap().is_none());
    run.commit(1, State::new()).unwrap();
    assert_eq!(run.sessions().start().unwrap().space().unwrap().stash().len(), 0);

    let run = crash(run);
    let size = |id| run.sessions().get(id).unwrap().space().unwrap().stash().len();
    assert_eq!((size(0), size(1)), (1, 0));
    run.sessions().base().clear_stash().unwrap();
    assert_eq!(size(0), 0);
}

#[test]
fn a_snapshot_keeps_its_bits_after_its_session_ends() {
    let (_folder, run) = fresh();
    let odd = [f32::from_bits(0x7fc0_1234), -0.0];
    let session = run.sessions().start().unwrap();
    session.put(-1, floats(&odd)).unwrap();
    session.store(1, "m", floats(&[7.0])).unwrap();
    let id = session.snapshot().unwrap();
    session.put(-1, floats(&[0.0])).unwrap();
    run.sessions().end(session.id()).unwrap();
    let run = crash(run);
    let snapshot = run.sessions().snapshot(id).unwrap();
    assert_eq!(snapshot.get(-1).unwrap().to_bytes().unwrap(), floats(&odd).bytes());
    assert_eq!(snapshot.extract(1, "m").unwrap().to_vec::<f32>().unwrap(), [7.0]);
    refused!(run.sessions().snapshot(id + 1), Error::Unknown { .. });
}

#[test]
fn starting_on_a_gigabyte_copies_no_tensor() {
    let (_folder, run) = fresh();
    let (base, quarter) = (run.sessions().base(), vec![0f32; 64 << 20]);
    for node in -4..0 {
        base.put(node, floats(&quarter)).unwrap();
    }
    let before = host(&run);
    assert_eq!(before.used_bytes, 1 << 30);
    let session = run.sessions().start().unwrap();
    assert_eq!(host(&run), before);
    session.put(-1, floats(&[1.0])).unwrap();
    let shared = |node: i64| session.get(node).unwrap().unwrap().shares_with(&base.get(node).unwrap().unwrap());
    assert_eq!([-4, -3, -2, -1].map(shared), [true, true, true, false]);
    assert_eq!(host(&run).used_bytes, before.used_bytes + 4);
}

#[test]
fn a_resume_brings_back_the_checkpoints_sessions() {
    let (_folder, run) = fresh();
    run.sessions().start().unwrap().put(-1, floats(&[1.0])).unwrap();
    run.commit(1, State::new()).unwrap();
    run.sessions().end(1).unwrap();
    run.sessions().start().unwrap();
    let run = crash(run);
    run.resume(Which::Newest).unwrap();
    assert_eq!(run.sessions().live().unwrap(), [1]);
    assert_eq!(read(&Run::open_readonly(run.path()).unwrap().sessions().get(1).unwrap(), -1), [1.0]);
    assert_eq!(run.sessions().start().unwrap().id(), 3);
}
