//! Writing and reading sparse pages.

use lastgood::pages::{Entry, Page, PageFormat};
use lastgood::{Error, Warning};

use crate::support::{crash, damage_row, fresh, layout, numbered, packs, refused, write};

#[test]
fn pages_close_at_the_target_and_go_round_the_shards() {
    let (_folder, run) = fresh();
    let rows = numbered(10);
    write(&run, "d", &rows, &layout(64, 3));
    let data = crash(run).dataset("d").unwrap();
    let places: Vec<_> = data.page_infos().iter().map(|page| (page.rows, page.base_row, page.shard)).collect();
    assert_eq!(places, [(3, 0, 0), (3, 3, 1), (3, 6, 2), (1, 9, 0)]);
    assert_eq!((data.rows(), data.columns(), data.entries()), (10, 8, 20));
    let entries: Vec<Entry> = data.pages().flat_map(|page| page.unwrap().view().entries.to_vec()).collect();
    assert_eq!(entries, rows.view().entries);
    assert_eq!(data.info().unwrap(), rows.info);
}

#[test]
fn a_last_page_of_empty_rows_is_kept() {
    let (_folder, run) = fresh();
    let mut rows = numbered(3);
    for _ in 0..2 {
        rows.push_row(Vec::<Entry>::new());
        rows.info.labels.push(0.0);
    }
    let data = write(&run, "d", &rows, &layout(64, 2));
    let last = data.pages().last().unwrap().unwrap();
    assert_eq!((data.rows(), last.view().base_row, last.view().offsets), (5, 3, &[0, 0, 0][..]));
}

#[test]
fn a_reader_yields_pages_in_order_and_rewinds() {
    let (_folder, run) = fresh();
    let mut reader = write(&run, "d", &numbered(300), &layout(64, 3)).pages();
    for count in [7, 100, 100] {
        let bases: Vec<_> = reader.by_ref().take(count).map(|page| page.unwrap().view().base_row).collect();
        assert_eq!(bases, (0..300).step_by(3).take(count).collect::<Vec<u64>>());
        assert_eq!(reader.next().is_none(), count == 100);
        reader.rewind();
    }
}

#[test]
fn a_damaged_or_cut_page_is_an_error_and_not_the_end() {
    let (_folder, run) = fresh();
    let data = write(&run, "d", &numbered(341 * 4), &layout(8192, 1));
    let whole = || data.pages().map(|page| page.is_ok()).collect::<Vec<_>>();
    damage_row(&run, 400);
    assert_eq!(whole(), [true, false, true, true]);
    refused!(data.pages().nth(1).unwrap(), Error::Damaged { detail, .. } if detail.contains("page 1 of data set d"));
    let pack = std::fs::File::options().write(true).open(&packs(&run)[0]).unwrap();
    pack.set_len(pack.metadata().unwrap().len() - 6000).unwrap();
    assert_eq!(whole(), [true, false, true, false]);
}

#[test]
fn only_a_finished_data_set_exists_or_replaces_another() {
    let (_folder, run) = fresh();
    write(&run, "d", &numbered(10), &layout(8192, 2));
    for name in ["d", "e"] {
        run.create_dataset(name, &layout(8192, 2)).unwrap().push(numbered(5000).view()).unwrap();
    }
    assert!(packs(&run).is_empty());
    let run = crash(run);
    assert_eq!(run.dataset_names().unwrap(), ["d"]);
    assert_eq!(run.dataset("d").unwrap().rows(), 10);
    assert_eq!(write(&run, "d", &numbered(11), &layout(8192, 2)).rows(), 11);
    assert!(matches!(run.take_warnings()[..], [Warning::DatasetReplaced { .. }]));
}

#[test]
fn wrong_offsets_and_unknown_formats_are_refused() {
    for offsets in [vec![], vec![1, 1], vec![0, 2, 1], vec![0, 2]] {
        refused!(Page::from_parts(0, offsets, vec![(0, 1.0).into()]), Error::Invalid(_));
    }
    refused!("zip".parse::<PageFormat>(), Error::Unknown { .. });
}
