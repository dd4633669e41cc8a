//! The memory counters.

use lastgood::memory::Counter::{self, Device};
use lastgood::memory::{Counters, Group};
use lastgood::{Error, State};

use crate::support::{crash, floats, fresh, host, refused};

const GROUP: Group = Group::Device;

fn limited(bytes: i64) -> Counters {
    let counters = Counters::default();
    counters.set_limit(Device(0), bytes);
    counters
}

#[test]
fn a_limit_can_be_reached_but_not_passed() {
    let counters = limited(100);
    counters.set_limit(GROUP, 100);
    counters.reserve(0, GROUP, 60).unwrap();
    counters.check(0, GROUP, 40).unwrap();
    counters.reserve(0, GROUP, 40).unwrap();
    refused!(
        counters.reserve(0, GROUP, 1),
        Error::Limit { counter: Device(0), used: 100, requested: 1, limit: 100, .. }
    );
    assert_eq!(counters.usage(Device(0)).used_bytes, 100);
}

#[test]
fn a_refusal_by_the_group_leaves_the_device_alone() {
    let counters = limited(100);
    counters.set_limit(Device(1), 100);
    counters.set_limit(GROUP, 150);
    counters.reserve(0, GROUP, 100).unwrap();
    refused!(counters.check(1, GROUP, 60), Error::Limit { counter: Counter::Group(GROUP), .. });
    refused!(counters.reserve(1, GROUP, 60), Error::Limit { counter: Counter::Group(GROUP), .. });
    assert_eq!((counters.usage(Device(1)).used_bytes, counters.usage(GROUP).used_bytes), (0, 100));
}

#[test]
fn an_unlimited_counter_still_overflows() {
    for counters in [0, -1].map(limited) {
        counters.reserve(0, GROUP, i64::MAX as u64).unwrap();
        refused!(counters.reserve(0, GROUP, 1), Error::Overflow { .. });
    }
}

#[test]
fn usage_peak_and_limit_survive_but_the_stores_charges_do_not() {
    let (_folder, run) = fresh();
    let counters = run.counters().unwrap();
    counters.set_limit(Device(0), 64);
    counters.reserve(0, GROUP, 10).unwrap();
    refused!(counters.release(0, GROUP, 11), Error::Underflow { .. });
    refused!(counters.release(0, Group::Host, 1), Error::Underflow { .. });
    assert_eq!(counters.usage(Device(0)).used_bytes, 10);
    counters.release(0, GROUP, 10).unwrap();
    counters.reserve(1, Group::Host, 5).unwrap();
    run.sessions().base().put(-1, floats(&[1.0])).unwrap();
    assert_eq!(host(&run).used_bytes, 9);
    run.commit(1, State::new()).unwrap();

    let run = crash(run);
    let usage = run.counters().unwrap().usage(Device(0));
    assert_eq!((usage.used_bytes, usage.peak_bytes, usage.limit_bytes), (0, 10, Some(64)));
    assert_eq!(host(&run).used_bytes, 5);
}

#[test]
fn racing_threads_never_overshoot() {
    let counters = limited(1000);
    let granted: usize = std::thread::scope(|scope| {
        let work = || (0..100).filter(|_| counters.reserve(0, GROUP, 7).is_ok()).count();
        [(); 8].map(|()| scope.spawn(work)).into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!((granted, counters.usage(Device(0)).used_bytes), (142, 994));
}

#[test]
fn a_limit_below_usage_frees_nothing() {
    let counters = Counters::default();
    counters.reserve(0, GROUP, 80).unwrap();
    counters.set_limit(Device(0), 50);
    refused!(counters.reserve(0, GROUP, 1), Error::Limit { used: 80, .. });
    counters.release(0, GROUP, 40).unwrap();
    counters.reserve(0, GROUP, 10).unwrap();
}

#[test]
fn reads_and_checks_create_no_counter() {
    let counters = Counters::default();
    assert_eq!(counters.usage(Device(9)).used_bytes, 0);
    counters.check(9, GROUP, 1).unwrap();
    refused!(counters.release(9, GROUP, 1), Error::Underflow { .. });
    assert!(counters.all().is_empty());
}
