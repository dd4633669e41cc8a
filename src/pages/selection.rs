//! The pages that a data set shows: all of them, or those of some shards.

use crate::format::codec::hash;
use crate::format::records::{self, Hash};

pub(super) struct Selection {
    /// Whether each shard is shown.
    pub shards: Vec<bool>,
    /// Each shown page's number in the whole, and the number of rows shown before it.
    pub pages: Vec<(usize, u64)>,
    pub rows: u64,
    pub entries: u64,
    pub fingerprint: Hash,
}

impl Selection {
    pub fn new(whole: &records::Dataset, pages: &[records::Page], shards: Vec<bool>) -> Self {
        let mut shown = Selection { shards, pages: Vec::new(), rows: 0, entries: 0, fingerprint: whole.fingerprint };
        for (number, page) in pages.iter().enumerate() {
            if shown.shards[number % shown.shards.len()] {
                shown.pages.push((number, shown.rows));
                shown.rows += page.rows;
                shown.entries = shown.entries.saturating_add(page.entries);
            }
        }
        if shown.shards.contains(&false) {
            let numbers = shown.pages.iter().flat_map(|&(number, _)| (number as u64).to_le_bytes());
            shown.fingerprint = hash(&whole.fingerprint.into_iter().chain(numbers).collect::<Vec<u8>>());
        }
        shown
    }
}
