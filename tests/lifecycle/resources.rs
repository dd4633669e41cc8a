//! Locks, threads, descriptors, disk and memory are given back.

use std::io::Write;

use lastgood::{Run, Which};

use crate::process::{Process, given_path};
use crate::support::*;

unsafe extern "C" {
    fn fork() -> i32;
    fn read(descriptor: i32, buffer: *mut u8, len: usize) -> isize;
    fn write(descriptor: i32, buffer: *const u8, len: usize) -> isize;
    fn _exit(status: i32) -> !;
}

#[test]
#[ignore = "the body of the process that another test starts"]
fn writer_with_a_child() {
    let Some(path) = given_path() else { return };
    let run = Run::open(path).unwrap();
    train(&run, 1..=2);
    // SAFETY: the child makes only async-signal-safe calls, with buffers of the lengths given.
    unsafe {
        if fork() == 0 {
            read(0, &mut 0, 1);
            write(1, b"survived\n".as_ptr(), 9);
            _exit(0);
        }
    }
    println!("ready");
    std::thread::sleep(std::time::Duration::from_secs(600));
}

#[test]
fn a_killed_writer_with_a_surviving_forked_child_is_resumed_at_once() {
    let (_folder, path) = place();
    let mut writer = Process::start("resources::writer_with_a_child", &path);
    writer.wait_for("ready");
    writer.kill();
    let run = Run::open(&path).unwrap();
    assert_eq!(run.resume(Which::Newest).unwrap().unwrap().step(), 2);
    train(&run, [3]);
    writer.input.write_all(b"\n").unwrap();
    writer.wait_for("survived");
    run.close().unwrap();
    assert_trained(&Run::open(&path).unwrap(), 3);
}

#[cfg(target_os = "linux")]
mod counted {
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use super::*;

    /// Runs a body in its own process, so that other tests do not count, and in memory, for speed.
    fn alone(body: &str) {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Process::start(&format!("resources::counted::{body}"), &folder.path().join("run")).wait_for("passed");
    }

    fn disk(path: &Path) -> u64 {
        match std::fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| disk(&entry.unwrap().path())).sum(),
            Err(_) => path.metadata().unwrap().blocks() * 512,
        }
    }

    #[test]
    fn a_thousand_opens_and_closes_leak_no_thread_or_descriptor() {
        alone("opener");
    }

    #[test]
    #[ignore = "the body of the process that another test starts"]
    fn opener() {
        let Some(path) = given_path() else { return };
        let held = |kind| std::fs::read_dir(format!("/proc/self/{kind}")).unwrap().count();
        train(&Run::open(&path).unwrap(), [1]);
        let mut early = (0, 0);
        for round in 0..1000 {
            let run = if round % 4 == 3 { Run::open_readonly(&path) } else { Run::open(&path) }.unwrap();
            assert_eq!(run.load(Which::Newest).unwrap().step(), 1);
            drop(run);
            if round < 100 {
                early = (early.0.max(held("task")), early.1.max(held("fd")));
            }
        }
        // sled's shared pool of threads shrinks, and lets go of files, a little after its last use.
        let settled = (0..200).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(25));
            held("task") <= early.0 && held("fd") <= early.1
        });
        assert!(settled, "{early:?} became {:?}", (held("task"), held("fd")));
        println!("passed");
    }

    #[test]
    fn ten_thousand_commits_take_at_most_twice_the_disk_and_memory_of_a_hundred() {
        alone("long_run");
    }

    #[test]
    #[ignore = "the body of the process that another test starts"]
    fn long_run() {
        let Some(path) = given_path() else { return };
        let run = keeping(&path, last(3));
        let mut early = None;
        for step in 1..=10_000 {
            run.commit(step, state(step, &weights(step))).unwrap();
            if step % 100 == 0 {
                let now = (disk(&path), run.load(step).unwrap().info().host_memory_bytes);
                let early = *early.get_or_insert(now);
                assert!(now.0 <= 2 * early.0 && now.1 <= 2 * early.1, "{early:?} became {now:?} at step {step}");
            }
        }
        assert_keeps(&run, &[9998, 9999, 10_000]);
        println!("passed");
    }
}
