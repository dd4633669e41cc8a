//! Turns records into bytes, and validated bytes into records that are read in place.

use std::marker::PhantomData;
use std::ops::Deref;

use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::Failure;
use rkyv::ser::allocator::ArenaHandle;
use rkyv::util::AlignedVec;
use rkyv::{Archive, Archived, Deserialize, Serialize};
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::format::records::{Hash, PackContent};
use crate::{Error, Result};

const ALIGN: usize = 8;
const CHECKSUM_BYTES: usize = 8;
/// sled keeps values up to this length inside the handle, where they move with it.
const SLED_INLINE_BYTES: usize = 22;

/// A type that can be stored.
pub(crate) trait Stored:
    Sized
    + Archive<Archived: for<'a> CheckBytes<HighValidator<'a, Failure>> + Deserialize<Self, HighDeserializer<Failure>>>
    + for<'a> Serialize<HighSerializer<AlignedVec, ArenaHandle<'a>, Failure>>
{
}

impl<T> Stored for T where
    T: Archive<Archived: for<'a> CheckBytes<HighValidator<'a, Failure>> + Deserialize<T, HighDeserializer<Failure>>>
        + for<'a> Serialize<HighSerializer<AlignedVec, ArenaHandle<'a>, Failure>>
{
}

/// Converts both ways between an enum and its stored twin by the variants' names, so that their order is free.
macro_rules! stored_twin {
    ($own:ident: $($variant:ident $({ $($field:ident),* })?),*) => {
        impl From<$own> for $crate::format::records::$own {
            fn from(own: $own) -> Self {
                match own {
                    $($own::$variant $({ $($field),* })? => Self::$variant $({ $($field),* })?),*
                }
            }
        }

        impl From<$crate::format::records::$own> for $own {
            fn from(stored: $crate::format::records::$own) -> Self {
                use $crate::format::records::$own as Twin;
                match stored {
                    $(Twin::$variant $({ $($field),* })? => Self::$variant $({ $($field),* })?),*
                }
            }
        }
    };
}
pub(crate) use stored_twin;

pub(crate) fn hash(bytes: &[u8]) -> Hash {
    XxHash3_128::oneshot(bytes).to_le_bytes()
}

/// Turns a chunk's hash into its key, and back.
pub(crate) fn salted(mut hash: Hash, content: PackContent) -> Hash {
    hash[0] ^= content as u8;
    hash
}

pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// Archives a record. Callers keep records under rkyv's limit of 2 GiB.
pub(crate) fn encode<T: Stored>(record: &T) -> AlignedVec {
    encode_into(record, AlignedVec::new())
}

/// As [`encode`], reusing a buffer.
pub(crate) fn encode_into<T: Stored>(record: &T, mut buffer: AlignedVec) -> AlignedVec {
    buffer.clear();
    rkyv::api::high::to_bytes_in(record, buffer).expect("archiving into memory cannot fail")
}

/// Validates aligned bytes and reads them in place.
pub(crate) fn access<T: Stored>(bytes: &[u8]) -> Option<&Archived<T>> {
    rkyv::access::<Archived<T>, Failure>(bytes).ok()
}

/// Copies an archived record out of its buffer.
pub(crate) fn owned<T: Stored>(archived: &Archived<T>) -> T {
    rkyv::deserialize::<T, Failure>(archived).expect("stored types have no fallible part")
}

pub(crate) fn aligned(bytes: &[u8]) -> AlignedVec {
    let mut copy = AlignedVec::with_capacity(bytes.len());
    copy.extend_from_slice(bytes);
    copy
}

pub(crate) fn zeroed(len: usize) -> AlignedVec {
    let mut buffer = AlignedVec::with_capacity(len);
    buffer.resize(len, 0);
    buffer
}

/// A validated record and the bytes that it lies in.
pub(crate) struct Record<T> {
    bytes: Bytes,
    record: PhantomData<fn() -> T>,
}

enum Bytes {
    Shared(sled::IVec),
    Own(AlignedVec),
}

impl<T: Stored> Record<T> {
    pub fn new(bytes: AlignedVec) -> Option<Self> {
        Self::validated(Bytes::Own(bytes))
    }

    pub fn of(record: &T) -> Self {
        Self::new(encode(record)).expect("a new archive is valid")
    }

    /// Reads a tree's value where it lies, unless it is misaligned or could move.
    pub fn from_sled(value: sled::IVec) -> Option<Self> {
        if value.len() > SLED_INLINE_BYTES && value.as_ptr().addr().is_multiple_of(ALIGN) {
            Self::validated(Bytes::Shared(value))
        } else {
            Self::new(aligned(&value))
        }
    }

    fn validated(bytes: Bytes) -> Option<Self> {
        let record = Self { bytes, record: PhantomData };
        access::<T>(record.bytes()).is_some().then_some(record)
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Shared(value) => value,
            Bytes::Own(buffer) => buffer,
        }
    }

    /// Its buffer, to be used again.
    pub fn into_buffer(self) -> AlignedVec {
        match self.bytes {
            Bytes::Own(buffer) => buffer,
            Bytes::Shared(_) => AlignedVec::new(),
        }
    }

    pub fn owned(&self) -> T {
        owned(self.deref())
    }
}

impl<T: Stored> Deref for Record<T> {
    type Target = Archived<T>;

    fn deref(&self) -> &Archived<T> {
        // SAFETY: `validated` checked these bytes as a `T`. They are on the heap, so they have not
        // moved, and nothing can write to them.
        unsafe { rkyv::access_unchecked::<Archived<T>>(self.bytes()) }
    }
}

/// The length of a [`frame`] of `T`.
pub(crate) const fn frame_len<T: Archive>() -> usize {
    size_of::<Archived<T>>() + CHECKSUM_BYTES
}

/// A fixed-size record followed by its checksum, and that checksum.
pub(crate) fn frame<T: Stored>(record: &T) -> (AlignedVec, u64) {
    let mut bytes = encode(record);
    let sum = checksum(&bytes);
    bytes.extend_from_slice(&sum.to_le_bytes());
    (bytes, sum)
}

/// The record and checksum in a [`frame`], if it is whole.
pub(crate) fn unframe<T: Stored>(bytes: &[u8]) -> Option<(T, u64)> {
    let (body, sum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    let sum = u64::from_le_bytes(*sum);
    if bytes.len() != frame_len::<T>() || checksum(body) != sum {
        return None;
    }
    Some((Record::<T>::new(aligned(body))?.owned(), sum))
}

/// Cargo unifies features, so a host program could change rkyv's layout under this crate.
pub(crate) fn check_layout() -> Result<()> {
    const EXPECTED: [u8; 24] = [7, 0, 0, 0, 0, 0, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0, 240, 255, 255, 255, 1, 0, 0, 0];
    if *encode(&vec![(7u8, 0x0102u64)]) == EXPECTED { Ok(()) } else { Err(Error::ArchiveLayout) }
}
