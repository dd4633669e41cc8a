//! The encodings of pages, and what can be done with a page in memory.

use lastgood::Error;
use lastgood::pages::{Entry, Layout, Page, PageFormat};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{fresh, numbered, packs, refused, write};

fn entries(pairs: &[(u32, f32)]) -> Vec<Entry> {
    pairs.iter().map(|&pair| pair.into()).collect()
}

fn example() -> Page {
    Page::from_parts(10, vec![0, 2, 2, 4], entries(&[(0, 1.0), (2, 3.0), (0, -1.0), (1, 5.0)])).unwrap()
}

#[test]
fn a_transpose_has_a_line_for_each_column_and_sorts_both_ways() {
    let mut columns = example().transposed(3).unwrap();
    let by_row = entries(&[(10, 1.0), (12, -1.0), (12, 5.0), (10, 3.0)]);
    assert_eq!((columns.view().offsets, columns.view().entries), (&[0, 2, 3, 4][..], &by_row[..]));
    columns.sort_by_value();
    assert_eq!(columns.view().entries, [by_row[1], by_row[0], by_row[2], by_row[3]]);
    columns.sort_by_index();
    assert_eq!(columns.view().entries, by_row);
    refused!(example().transposed(2), Error::Invalid(_));
    refused!(example().transposed(usize::MAX), Error::Invalid(_));
    refused!(Page::from_parts(1 << 32, vec![0, 0], vec![]).unwrap().transposed(1), Error::Invalid(_));
}

#[test]
fn equal_values_go_by_index_and_nan_goes_last() {
    let mut page = Page::new();
    page.push_row([(5, f32::NAN), (4, -f32::NAN), (3, -0.0), (2, 0.0), (1, f32::INFINITY), (0, -1.0)]);
    page.sort_by_value();
    assert_eq!(page.view().entries.iter().map(|entry| entry.index).collect::<Vec<_>>(), [0, 2, 3, 1, 4, 5]);
}

#[test]
fn pushing_columns_matches_pushing_rows() {
    let later = Page::from_parts(13, vec![0, 2], entries(&[(0, 7.0), (2, 8.0)])).unwrap();
    let (mut rows, mut columns) = (example(), Page::new());
    rows.push(later.view()).unwrap();
    assert_eq!(rows.view().offsets, [0, 2, 2, 4, 6]);
    for part in [example(), later] {
        columns.push_columns(part.transposed(3).unwrap().view()).unwrap();
    }
    assert_eq!(columns, rows.transposed(3).unwrap());
    refused!(columns.push_columns(rows.transposed(4).unwrap().view()), Error::Invalid(_));
    refused!(rows.push(numbered(1).view()), Error::Invalid(text) if text.contains("labels"));
}

#[test]
fn narrow_indices_span_at_most_sixteen_bits() {
    let (_folder, run) = fresh();
    let layout = Layout::new().page_bytes(1).shards([PageFormat::Lz4I16Hc]);
    let mut rows = Page::new();
    rows.push_row([(70_000, 1.0), (135_535, 2.0)]);
    assert_eq!(write(&run, "d", &rows, &layout).page(0).unwrap().to_page(), rows);
    rows.push_row([(70_000, 1.0), (135_536, 2.0)]);
    let mut writer = run.create_dataset("wide", &layout).unwrap();
    let written = writer.push(rows.view()).and_then(|()| writer.finish());
    refused!(written, Error::Invalid(text) if text.contains("page 1 has indices from 70000 to 135536"));
    assert_eq!(run.dataset_names().unwrap(), ["d"]);
}

#[test]
fn a_compressed_page_is_smaller_and_its_damage_is_found() {
    for &format in &PageFormat::ALL[1..] {
        let (_folder, run) = fresh();
        let rows = numbered(5000);
        let data = write(&run, "d", &rows, &Layout::new().shards([format]));
        assert!(data.page_infos()[0].bytes < rows.view().cost());
        assert_eq!(format.name().parse::<PageFormat>().unwrap(), format);
        let pack = &packs(&run)[0];
        let mut bytes = std::fs::read(pack).unwrap();
        bytes[100] ^= 1;
        std::fs::write(pack, bytes).unwrap();
        refused!(data.page(0), Error::Damaged { .. });
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_format_and_mix_of_formats_keeps_every_bit(
        lines in vec(vec((any::<u16>(), any::<u32>()), 0..12), 0..120),
        least in 0..=u32::MAX - 65_535,
        mix in vec(proptest::sample::select(PageFormat::ALL), 2..6),
        page_bytes in prop_oneof![1..200u64, 200..20_000u64],
    ) {
        let (_folder, run) = fresh();
        let mut rows = Page::new();
        for line in lines {
            rows.push_row(line.into_iter().map(|(index, bits)| (least + u32::from(index), f32::from_bits(bits))));
        }
        let bits = |page: &Page| (page.view().offsets.to_vec(), bytemuck::cast_slice::<_, u32>(page.view().entries).to_vec());
        let mut fingerprint = None;
        for shards in PageFormat::ALL.iter().map(|&format| vec![format]).chain([mix]) {
            let data = write(&run, "d", &rows, &Layout::new().page_bytes(page_bytes).shards(shards));
            let mut read = Page::new();
            data.pages().for_each(|page| read.push(page.unwrap().view()).unwrap());
            prop_assert_eq!(bits(&read), bits(&rows));
            prop_assert_eq!(&data.fingerprint(), fingerprint.get_or_insert(data.fingerprint()));
        }
    }
}
