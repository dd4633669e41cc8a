//! Holds logged media until a flush encodes them into blocks.

use super::block::{FULL_BLOCK_BYTES, build};
use super::value::Logged;
use crate::format::records::{Block, MediaItem};

pub(crate) struct Waiting {
    pub name: String,
    pub step: u64,
    pub time_ms: u64,
    pub value: Logged,
}

/// The blocks for the values of one rank and attempt, in order.
pub(crate) fn media_blocks(values: impl IntoIterator<Item = Waiting>) -> Vec<Block> {
    let (mut blocks, mut open, mut size) = (Vec::new(), Vec::new(), 0);
    for Waiting { name, step, time_ms, value } in values {
        let (media_type, caption, bytes) = (value.media_type.clone(), value.caption.clone(), value.encode());
        let len = bytes.len() as u64;
        open.push((MediaItem { name, step, time_ms, media_type, caption, len }, bytes));
        size += len;
        if size >= FULL_BLOCK_BYTES {
            blocks.extend(build(std::mem::take(&mut open)));
            size = 0;
        }
    }
    blocks.into_iter().chain(build(open)).collect()
}
