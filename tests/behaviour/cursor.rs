//! The shuffling cursor.

use lastgood::pages::Cursor;
use lastgood::{Error, State, Which};

use crate::support::{crash, damage_row, fresh, layout, numbered, refused, write};

/// The numbers of the next rows.
fn take(cursor: &mut Cursor, rows: usize) -> Vec<u32> {
    let batch = cursor.next_batch(rows).unwrap();
    assert!(batch.view().iter().map(|row| row[0].value).eq(batch.info.labels.iter().copied()));
    batch.info.labels.iter().map(|&label| label as u32).collect()
}

#[test]
fn each_epoch_has_each_row_once_in_its_own_order() {
    let (_folder, run) = fresh();
    let data = write(&run, "d", &numbered(1000), &layout(512, 3));
    let mut cursor = data.cursor(1);
    let mut epoch = || (0..16).flat_map(|_| take(&mut cursor, 64)).collect::<Vec<_>>();
    let orders = [epoch(), epoch(), take(&mut data.cursor(2), 1000)];
    assert_eq!((cursor.epoch(), cursor.row()), (2, 0));
    assert!(orders[0] != orders[1] && orders[0] != orders[2]);
    assert_eq!(orders[0], take(&mut data.cursor(1), 1000), "the batch size does not affect the order");
    for mut order in orders {
        assert!(!order.is_sorted());
        order.sort_unstable();
        assert!(order.into_iter().eq(0..1000));
    }
}

#[test]
fn a_restored_cursor_goes_on_as_if_uninterrupted() {
    let (_folder, run) = fresh();
    let mut cursor = write(&run, "d", &numbered(1000), &layout(512, 3)).cursor(u64::MAX);
    for _ in 0..40 {
        take(&mut cursor, 37);
    }
    run.commit(1, State::new().set("cursor", cursor.state())).unwrap();
    let run = crash(run);
    let mut restored = run.dataset("d").unwrap().cursor(0);
    restored.restore(run.resume(Which::Newest).unwrap().unwrap().value("cursor").unwrap()).unwrap();
    for _ in 0..40 {
        assert_eq!(take(&mut restored, 37), take(&mut cursor, 37));
    }
}

#[test]
fn a_state_of_other_data_is_refused() {
    let (_folder, run) = fresh();
    let mut rows = numbered(100);
    let state = write(&run, "a", &rows, &layout(512, 3)).cursor(1).state();
    write(&run, "resharded", &rows, &layout(512, 1)).cursor(1).restore(&state).unwrap();
    refused!(write(&run, "repaged", &rows, &layout(256, 3)).cursor(1).restore(&state), Error::Invalid(_));
    rows.info.labels[50] = 0.5;
    refused!(write(&run, "relabelled", &rows, &layout(512, 3)).cursor(1).restore(&state), Error::Invalid(_));
}

#[test]
fn a_seek_does_not_read_the_pages_that_it_skips() {
    const PAGE_ROWS: usize = 341;
    let (_folder, run) = fresh();
    let data = write(&run, "d", &numbered(12 * PAGE_ROWS as u32), &layout(8192, 2));
    let order = take(&mut data.cursor(5), usize::MAX);
    let skipped = &order[..8 * PAGE_ROWS];
    skipped.iter().filter(|&&row| row as usize % PAGE_ROWS == 1).for_each(|&row| damage_row(&run, row));
    assert_eq!(data.pages().filter(Result::is_err).count(), 8);

    let mut cursor = data.cursor(5);
    refused!(cursor.next_batch(1), Error::Damaged { .. });
    assert_eq!(cursor.row(), 0);
    cursor.seek(0, skipped.len() as u64 + 10).unwrap();
    assert_eq!(take(&mut cursor, usize::MAX), order[skipped.len() + 10..]);
}

#[test]
fn the_last_epoch_ends_without_a_panic() {
    let (_folder, run) = fresh();
    let mut cursor = write(&run, "d", &numbered(3), &layout(64, 1)).cursor(1);
    refused!(cursor.seek(0, 3), Error::Invalid(_));
    cursor.seek(u64::MAX, 1).unwrap();
    assert_eq!(take(&mut cursor, 3).len(), 2);
}
