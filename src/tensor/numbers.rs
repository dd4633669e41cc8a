//! Reads the elements of any type as `f64`s.

use half::{bf16, f16};

use super::{DType, TensorView};

impl TensorView<'_> {
    /// The number of elements.
    pub fn count(&self) -> usize {
        self.bytes().len() / self.dtype().size()
    }

    /// Its elements in row-major order. A bool is 0 or 1, and a complex number is its magnitude.
    pub fn numbers(&self) -> impl ExactSizeIterator<Item = f64> + '_ {
        self.bytes().chunks_exact(self.dtype().size()).map(decoder(self.dtype()))
    }
}

/// The function that reads one element.
pub(crate) fn decoder(dtype: DType) -> fn(&[u8]) -> f64 {
    use bytemuck::pod_read_unaligned as read;
    fn magnitude(re: f64, im: f64) -> f64 {
        if re.is_nan() || im.is_nan() { f64::NAN } else { re.hypot(im) }
    }
    match dtype {
        DType::Bool => |bytes| f64::from(bytes[0] != 0),
        DType::U8 => |bytes| bytes[0].into(),
        DType::U16 => |bytes| read::<u16>(bytes).into(),
        DType::U32 => |bytes| read::<u32>(bytes).into(),
        DType::U64 => |bytes| read::<u64>(bytes) as f64,
        DType::I8 => |bytes| read::<i8>(bytes).into(),
        DType::I16 => |bytes| read::<i16>(bytes).into(),
        DType::I32 => |bytes| read::<i32>(bytes).into(),
        DType::I64 => |bytes| read::<i64>(bytes) as f64,
        DType::F16 => |bytes| read::<f16>(bytes).into(),
        DType::BF16 => |bytes| read::<bf16>(bytes).into(),
        DType::F32 => |bytes| read::<f32>(bytes).into(),
        DType::F64 => read::<f64>,
        DType::C32 => |bytes| magnitude(read::<f16>(&bytes[..2]).into(), read::<f16>(&bytes[2..]).into()),
        DType::C64 => |bytes| magnitude(read::<f32>(&bytes[..4]).into(), read::<f32>(&bytes[4..]).into()),
        DType::C128 => |bytes| magnitude(read(&bytes[..8]), read(&bytes[8..])),
        DType::F8E4M3 => |bytes| if bytes[0] & 0x7f == 0x7f { f64::NAN } else { minifloat(bytes[0], 3, 7) },
        DType::F8E4M3Fnuz => |bytes| if bytes[0] == 0x80 { f64::NAN } else { minifloat(bytes[0], 3, 8) },
        DType::F8E5M2 => |bytes| f16::from_bits(u16::from(bytes[0]) << 8).into(),
        DType::F8E5M2Fnuz => |bytes| if bytes[0] == 0x80 { f64::NAN } else { minifloat(bytes[0], 2, 16) },
        DType::F8E8M0 => |bytes| if bytes[0] == 0xff { f64::NAN } else { 2f64.powi(i32::from(bytes[0]) - 127) },
    }
}

/// A finite 8-bit float with a sign. The `float8` crate has only two of torch's five kinds.
fn minifloat(bits: u8, mantissa_bits: i32, bias: i32) -> f64 {
    let (exponent, mantissa) = (i32::from(bits & 0x7f) >> mantissa_bits, i32::from(bits) % (1 << mantissa_bits));
    let significand = if exponent == 0 { mantissa } else { mantissa + (1 << mantissa_bits) };
    let magnitude = f64::from(significand) * 2f64.powi(exponent.max(1) - bias - mantissa_bits);
    if bits & 0x80 == 0 { magnitude } else { -magnitude }
}
