//! The framing of an event file: a length, its checksum, the record, and its checksum.

use std::io::{self, BufRead, Read, Write};

const HEADER_BYTES: u64 = 12;
const CHECKSUM_BYTES: u64 = 4;
/// The most that a protobuf message may have.
const MAX_RECORD_BYTES: u64 = i32::MAX as u64;

pub(super) enum Next {
    /// With the number of bytes that it takes in the file.
    Record(u64),
    End,
    /// The file stops inside a record.
    Cut,
    /// A checksum fails, and there is more after it.
    Damaged,
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

pub(super) fn write(output: &mut impl Write, record: &[u8]) -> io::Result<()> {
    let length = (record.len() as u64).to_le_bytes();
    [&length, &checksum(&length)[..], record, &checksum(record)].iter().try_for_each(|part| output.write_all(part))
}

pub(super) fn read(input: &mut impl BufRead, record: &mut Vec<u8>) -> io::Result<Next> {
    if !fill(input, record, HEADER_BYTES)? {
        return Ok(if record.is_empty() { Next::End } else { Next::Cut });
    }
    let length = checked(record).and_then(|length| length.try_into().ok()).map(u64::from_le_bytes);
    if let Some(length) = length.filter(|length| *length <= MAX_RECORD_BYTES) {
        if !fill(input, record, length + CHECKSUM_BYTES)? {
            return Ok(Next::Cut);
        }
        if checked(record).is_some() {
            record.truncate(length as usize);
            return Ok(Next::Record(HEADER_BYTES + length + CHECKSUM_BYTES));
        }
    }
    // After a power cut, a file may end in zeros where its last writes should be.
    let more = input.bytes().find(|byte| !matches!(byte, Ok(0))).transpose()?;
    Ok(if more.is_some() { Next::Damaged } else { Next::Cut })
}

fn fill(input: &mut impl Read, buffer: &mut Vec<u8>, bytes: u64) -> io::Result<bool> {
    buffer.clear();
    Ok(input.take(bytes).read_to_end(buffer)? as u64 == bytes)
}

/// What comes before a final checksum, if that is right.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum).map(|(body, _)| body)
}
