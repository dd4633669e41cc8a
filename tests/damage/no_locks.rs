//! A file system without locks, made by failing a system call in a process of the test's own.

use lastgood::{Error, Run};

use crate::support::*;

/// Makes a system call fail on this thread, and on those that it starts, if its second argument is among `seconds`.
fn fail_on_this_thread(call: libc::c_long, seconds: &[libc::c_int], errno: libc::c_int) {
    let step = |code: u32, k: u32, jt: usize, jf: usize| libc::sock_filter {
        code: code as u16,
        jt: jt as u8,
        jf: jf as u8,
        k,
    };
    let (load, equal) = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K);
    let mut filter = vec![step(load, 0, 0, 0), step(equal, call as u32, 0, seconds.len() + 2), step(load, 24, 0, 0)];
    for (index, second) in seconds.iter().enumerate() {
        let left = seconds.len() - index - 1;
        filter.push(step(equal, *second as u32, left, usize::from(left == 0)));
    }
    filter.extend(
        [libc::SECCOMP_RET_ERRNO | errno as u32, libc::SECCOMP_RET_ALLOW].map(|it| step(libc::BPF_RET, it, 0, 0)),
    );
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0
    };
    assert!(installed, "{}", std::io::Error::last_os_error());
}

#[test]
fn a_file_system_without_locks_is_refused_with_a_hint() {
    in_child(&[], |folder| {
        fail_on_this_thread(libc::SYS_fcntl, &[libc::F_SETLK, libc::F_OFD_SETLK], libc::ENOSYS);
        let error = Run::open(folder.join("run")).unwrap_err();
        assert!(matches!(error, Error::NoLocks { .. }) && error.to_string().contains("-o flock"), "{error}");
    });
}
