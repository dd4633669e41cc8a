//! Pins the bytes of every stored type and variant, and of whatever else gives stored bytes meaning.

mod samples;

use std::any::type_name;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;

use super::codec;
use super::codec::{Record, Stored};
use super::keys::Key;
use super::records::{FORMAT, PackContent};
use super::tables::NAMES;

/// The files that a format's release wrote.
pub(crate) fn fixtures(format: u32) -> PathBuf {
    PathBuf::from(format!("{}/tests/fixtures/format-{format}", env!("CARGO_MANIFEST_DIR")))
}

/// A struct's name, or `Enum::Variant`.
pub(crate) fn label<T: Debug>(record: &T) -> String {
    let (name, shown) = (type_name::<T>().rsplit("::").next().unwrap(), format!("{record:?}"));
    let first = shown.split(|c: char| !c.is_alphanumeric()).next().unwrap();
    if first == name { name.into() } else { format!("{name}::{first}") }
}

/// The [`label`] of everything that `records.rs` declares.
pub(crate) fn declared() -> BTreeSet<String> {
    let (mut labels, mut within) = (BTreeSet::new(), None);
    for line in include_str!("../records.rs").lines() {
        let words: Vec<_> =
            line.split(|c: char| !c.is_alphanumeric() && c != '/').filter(|it| !it.is_empty()).collect();
        match (words.as_slice(), within) {
            (["pub", "struct", name, ..], _) => _ = labels.insert(name.to_string()),
            (["pub", "enum", name, ..], _) => within = Some(*name),
            ([], _) if line == "    }" => within = None,
            ([variant, ..], Some(name)) if variant.starts_with(char::is_uppercase) => {
                labels.insert(format!("{name}::{variant}"));
            }
            _ => {}
        }
    }
    labels
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A line for each sample: its label and its bytes.
#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    fn add<T: Stored + Debug + PartialEq>(&mut self, sample: T) {
        assert!(align_of::<rkyv::Archived<T>>() <= 8, "sled's values cannot hold {} in place", label(&sample));
        let bytes = codec::encode(&sample);
        self.0.push(format!("{} {}\n", label(&sample), hex(&bytes)));
        assert_eq!(Record::<T>::new(bytes).unwrap().owned(), sample);
    }
}

#[test]
fn every_type_and_variant_has_a_sample() {
    let sampled: BTreeSet<_> = samples::all().0.iter().map(|line| line.split(' ').next().unwrap().into()).collect();
    let unmatched: Vec<_> = declared().symmetric_difference(&sampled).cloned().collect();
    assert!(unmatched.is_empty(), "records.rs and golden/samples.rs disagree on {unmatched:?}");
}

#[test]
fn records_keep_their_bytes() {
    let golden = fs::read_to_string(fixtures(FORMAT).join("records.txt")).unwrap();
    let Lines(lines) = samples::all();
    for (line, golden) in lines.iter().zip(golden.split_inclusive('\n')) {
        assert_eq!(line, golden, "format {FORMAT} is frozen; docs/contributing.md says how to add another");
    }
    assert_eq!(lines.len(), golden.lines().count());
}

/// A reader relies on this to open an older format without converting it.
#[test]
fn each_format_only_adds_records() {
    let golden = |format| fs::read_to_string(fixtures(format).join("records.txt")).unwrap();
    assert!((1..FORMAT).all(|format| golden(format + 1).starts_with(&golden(format))));
}

#[test]
fn keys_hashes_and_trees_keep_their_meaning() {
    assert_eq!(hex(&("é".to_owned(), 1u8, 2u32, 3u64).encode()), "c3a9ff01000000020000000000000003");
    // XXH3's published values for no bytes.
    assert_eq!(codec::checksum(b""), 0x2d06800538d394c2);
    assert_eq!(codec::hash(b""), 0x99aa06d3014798d86001c324468d497f_u128.to_le_bytes());
    let contents = [PackContent::Tensors, PackContent::Pages, PackContent::Events, PackContent::Values];
    assert_eq!(contents.map(|content| codec::salted([0; 16], content)[0]), [0, 1, 2, 3]);
    assert_eq!(
        NAMES.join(" "),
        "ids attempts checkpoints sessions snapshots counters chunks packs datasets pages scalars streams/command \
         streams/data streams/metadata streams/graph streams/tensor streams/watchpoint streams/watchpoint_hit \
         streams/device topology spaces moves blocks quiet best notes"
    );
}

#[test]
#[ignore = "writes the golden bytes of a new format"]
fn write_fixture() {
    use std::io::Write;
    fs::create_dir_all(fixtures(FORMAT)).unwrap();
    let mut file = fs::File::create_new(fixtures(FORMAT).join("records.txt")).expect("a fixture is never rewritten");
    file.write_all(samples::all().0.concat().as_bytes()).unwrap();
}
