//! Tree keys. Integers are big-endian, so that keys sort as their parts do.

use crate::format::records::Hash;

pub(crate) trait Key: Sized {
    fn write(&self, out: &mut Vec<u8>);
    fn read(bytes: &mut &[u8]) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }
}

macro_rules! integer_keys {
    ($($int:ty),*) => {$(
        impl Key for $int {
            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_be_bytes());
            }
            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_be_bytes(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
integer_keys!(u8, u32, u64);

impl Key for Hash {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self);
    }
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off(..size_of::<Self>())?.try_into().ok()
    }
}

/// Ends a text in a key. UTF-8 never holds this byte.
const TEXT_END: u8 = 0xff;

impl Key for String {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.as_bytes());
        out.push(TEXT_END);
    }
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let text = bytes.split_off(..memchr::memchr(TEXT_END, bytes)?)?;
        bytes.split_off_first();
        String::from_utf8(text.to_vec()).ok()
    }
}

macro_rules! tuple_keys {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$index.write(out);)*
            }
            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(bytes)?,)*))
            }
        }
    )*};
}
tuple_keys!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
