//! The types of a tensor's elements.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

macro_rules! dtypes {
    ($($variant:ident $name:literal $size:literal),* $(,)?) => {
        /// The type of a tensor's elements, which are little-endian. The names are PyTorch's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant),*
        }

        impl DType {
            /// Every type.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// Its name, such as `float32`.
            pub fn name(self) -> &'static str {
                match self {
                    $(DType::$variant => $name),*
                }
            }

            /// The bytes in one element.
            pub fn size(self) -> usize {
                match self {
                    $(DType::$variant => $size),*
                }
            }
        }
    };
}

dtypes! {
    Bool "bool" 1,
    U8 "uint8" 1, U16 "uint16" 2, U32 "uint32" 4, U64 "uint64" 8,
    I8 "int8" 1, I16 "int16" 2, I32 "int32" 4, I64 "int64" 8,
    F16 "float16" 2, BF16 "bfloat16" 2, F32 "float32" 4, F64 "float64" 8,
    C32 "complex32" 4, C64 "complex64" 8, C128 "complex128" 16,
    F8E4M3 "float8_e4m3fn" 1, F8E4M3Fnuz "float8_e4m3fnuz" 1,
    F8E5M2 "float8_e5m2" 1, F8E5M2Fnuz "float8_e5m2fnuz" 1,
    F8E8M0 "float8_e8m0fnu" 1,
}

impl DType {
    /// The most axes that a tensor may have.
    pub const MAX_AXES: usize = 64;

    /// The size of a tensor of this type, if it is within the limits.
    pub(crate) fn bytes_for(self, shape: &[usize]) -> Option<u64> {
        let bytes = shape.iter().try_fold(self.size(), |bytes, &len| bytes.checked_mul(len));
        bytes.filter(|_| shape.len() <= Self::MAX_AXES).map(|bytes| bytes as u64)
    }

    pub(crate) fn check_size(self, shape: &[usize], bytes: u64) -> Result<()> {
        if self.bytes_for(shape) == Some(bytes) {
            return Ok(());
        }
        Err(Error::Invalid(format!("{bytes} bytes do not make a {self} tensor of shape {shape:?}")))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|dtype| dtype.name() == name);
        found.copied().ok_or_else(|| Error::unknown("dtype", name, Self::ALL))
    }
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

/// A Rust type that tensors can be made from and read into. Only this crate implements it.
pub trait Element: Copy + Send + Sync + sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);
