//! The host limit bounds the store's own buffers.

use lastgood::memory::Group;
use lastgood::{Error, Run, State};

use crate::support::{floats, fresh, host, layout, numbered, refused, write};

fn limit(run: &Run, bytes: i64) {
    run.counters().unwrap().set_limit(Group::Host, bytes);
}

#[test]
fn variables_and_the_stash_are_bounded() {
    let (_folder, run) = fresh();
    let base = run.sessions().base();
    limit(&run, 100);
    base.put(-1, floats(&[0.0; 20])).unwrap();
    refused!(base.put(-2, floats(&[0.0; 6])), Error::Limit { used: 80, requested: 24, .. });
    refused!(base.store(1, "m", floats(&[0.0; 6])), Error::Limit { .. });
    assert_eq!(base.space().unwrap().total().entries, 1);
    base.remove(-1).unwrap();
    base.put(-2, floats(&[0.0; 25])).unwrap();
}

#[test]
fn a_state_larger_than_the_limit_is_committed_within_it() {
    let (_folder, run) = fresh();
    let mut weights: Vec<f32> = (0..8 << 20).map(|index| index as f32).collect();
    limit(&run, 1000);
    refused!(run.commit(1, State::new().put("w", floats(&weights))), Error::Limit { .. });
    refused!(run.commit_async(1, State::new().put("w", floats(&weights))), Error::Limit { .. });
    assert!(run.steps().unwrap().is_empty());

    limit(&run, 16 << 20);
    run.commit(1, State::new().put("w", floats(&weights))).unwrap();
    weights[0] = -1.0;
    assert!(run.commit_async(2, State::new().put("w", floats(&weights))).unwrap().done());
    assert!((1..=16 << 20).contains(&host(&run).peak_bytes));
    assert_eq!(host(&run).used_bytes, 0);
    assert!(run.load(2).unwrap().tensor("w").unwrap().to_vec::<f32>().unwrap() == weights);

    limit(&run, 0);
    run.commit_async(3, State::new().put("w", floats(&weights))).unwrap().wait().unwrap();
    assert!(host(&run).peak_bytes >= 32 << 20, "the staged copy is charged");
}

#[test]
fn the_page_writer_and_the_reader_work_within_a_few_pages() {
    let (_folder, run) = fresh();
    let layout = layout(8192, 2);
    limit(&run, 8192);
    refused!(run.create_dataset("d", &layout), Error::Limit { .. });

    limit(&run, 3 * 8192);
    let data = write(&run, "d", &numbered(20_000), &layout);
    assert_eq!(data.pages().map(|page| page.unwrap().view().rows()).sum::<usize>(), 20_000);
    assert!((8192..=3 * 8192).contains(&host(&run).peak_bytes));
    assert_eq!(host(&run).used_bytes, 0);

    limit(&run, 1000);
    refused!(data.pages().next().unwrap(), Error::Limit { .. });
    refused!(data.cursor(1).next_batch(1), Error::Limit { .. });
}

#[test]
fn a_cursors_own_prefetching_never_starves_it() {
    let (_folder, run) = fresh();
    let data = write(&run, "d", &numbered(341 * 20 + 1), &layout(8192, 2));
    // A window of four pages, their rows' order, and from one to several pages in flight.
    for bytes in (62_000..110_000).step_by(6000) {
        limit(&run, bytes);
        let mut cursor = data.cursor(bytes as u64);
        while cursor.epoch() < 2 {
            cursor.next_batch(500).unwrap_or_else(|error| panic!("limit {bytes}: {error}"));
        }
    }
    assert_eq!(host(&run).used_bytes, 0);
}
