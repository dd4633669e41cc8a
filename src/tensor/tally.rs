//! The inner loops of the statistics, written so that the compiler vectorises them.
//!
//! The order of the additions is fixed by the source, so every CPU gives the same bits.

use std::sync::LazyLock;

use super::numbers::decoder;
use super::{DType, Stats};

/// Elements that are scanned at a time: few enough to stay in the first-level cache.
const BLOCK: usize = 1024;
/// Independent running sums.
const LANES: usize = 16;

/// Statistics whose means are still sums, and whose extremes start at the infinities.
#[derive(Clone, Copy)]
pub(super) struct Tally(Stats);

impl Default for Tally {
    fn default() -> Self {
        Tally(Stats { min: f64::INFINITY, max: f64::NEG_INFINITY, ..Stats::default() })
    }
}

impl Tally {
    pub fn of(dtype: DType, bytes: &[u8]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn with_avx2(dtype: DType, bytes: &[u8]) -> Tally {
                Tally::portable(dtype, bytes)
            }
            // SAFETY: the CPU has AVX2, as was just checked.
            return unsafe { with_avx2(dtype, bytes) };
        }
        Self::portable(dtype, bytes)
    }

    #[inline(always)]
    pub fn portable(dtype: DType, bytes: &[u8]) -> Self {
        let mut tally = Tally::default();
        // Widens each block to a float type that holds its values, and scans that.
        macro_rules! widen {
            ($scan:ident, $read:expr) => {{
                let (mut buffer, read) = ([[0; _]; BLOCK], $read);
                for block in bytes.as_chunks().0.chunks(BLOCK) {
                    for (wide, element) in buffer.iter_mut().zip(block) {
                        *wide = read(*element).to_le_bytes();
                    }
                    tally.add(&$scan(&buffer[..block.len()]));
                }
            }};
        }
        match dtype {
            // Copied like the others, because a scan in place measured several times slower.
            DType::F32 => widen!(scan_f32, f32::from_le_bytes),
            DType::F64 => {
                for block in bytes.as_chunks().0.chunks(BLOCK) {
                    tally.add(&scan_f64(block));
                }
            }
            DType::F16 => widen!(scan_f32, |x| widen_f16(u16::from_le_bytes(x))),
            DType::BF16 => widen!(scan_f32, |x| f32::from_bits(u32::from(u16::from_le_bytes(x)) << 16)),
            DType::Bool => widen!(scan_f32, |[x]: [u8; 1]| f32::from(x.min(1))),
            DType::U8 => widen!(scan_f32, |x| f32::from(u8::from_le_bytes(x))),
            DType::I8 => widen!(scan_f32, |x| f32::from(i8::from_le_bytes(x))),
            DType::U16 => widen!(scan_f32, |x| f32::from(u16::from_le_bytes(x))),
            DType::I16 => widen!(scan_f32, |x| f32::from(i16::from_le_bytes(x))),
            DType::U32 => widen!(scan_f64, |x| f64::from(u32::from_le_bytes(x))),
            DType::I32 => widen!(scan_f64, |x| f64::from(i32::from_le_bytes(x))),
            DType::U64 => widen!(scan_f64, |x| u64::from_le_bytes(x) as f64),
            DType::I64 => widen!(scan_f64, |x| i64::from_le_bytes(x) as f64),
            DType::C32 => widen!(scan_f64, |x: [u8; 4]| decoder(DType::C32)(&x)),
            DType::C64 => widen!(scan_f64, |x: [u8; 8]| decoder(DType::C64)(&x)),
            DType::C128 => widen!(scan_f64, |x: [u8; 16]| decoder(DType::C128)(&x)),
            DType::F8E4M3 | DType::F8E4M3Fnuz | DType::F8E5M2 | DType::F8E5M2Fnuz | DType::F8E8M0 => {
                let table = &BYTE_VALUES[dtype as usize];
                widen!(scan_f32, |[x]: [u8; 1]| table[usize::from(x)]);
            }
        }
        tally
    }

    pub fn add(&mut self, Tally(other): &Tally) {
        let own = &mut self.0;
        own.count += other.count;
        own.nan += other.nan;
        own.pos_inf += other.pos_inf;
        own.neg_inf += other.neg_inf;
        own.zero += other.zero;
        own.negative += other.negative;
        own.positive += other.positive;
        own.min = std::cmp::min_by(own.min, other.min, f64::total_cmp);
        own.max = std::cmp::max_by(own.max, other.max, f64::total_cmp);
        own.mean += other.mean;
        own.abs_mean += other.abs_mean;
    }

    pub fn finish(self) -> Stats {
        let Tally(sums) = self;
        match sums.finite() {
            0 => Stats { min: 0.0, max: 0.0, ..sums },
            count => Stats { mean: sums.mean / count as f64, abs_mean: sums.abs_mean / count as f64, ..sums },
        }
    }
}

/// For each one-byte type, the value of each byte.
static BYTE_VALUES: LazyLock<Vec<[f32; 256]>> = LazyLock::new(|| {
    let value = |dtype: DType, byte: usize| if dtype.size() == 1 { decoder(dtype)(&[byte as u8]) as f32 } else { 0.0 };
    DType::ALL.iter().map(|&dtype| std::array::from_fn(|byte| value(dtype, byte))).collect()
});

/// Unlike `half`'s conversion, this has no branch to keep a loop from being vectorised.
#[inline(always)]
fn widen_f16(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let subnormal = (magnitude as f32 / (1 << 24) as f32).to_bits();
    let normal = (magnitude << 13) + if magnitude < 0x7c00 { 112 << 23 } else { 224 << 23 };
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { normal })
}

macro_rules! scan {
    ($name:ident, $float:ty, $int:ty) => {
        /// Tallies a block. It compares floats as integers, whose reductions the compiler may reorder.
        #[inline(always)]
        fn $name(block: &[[u8; size_of::<$float>()]]) -> Tally {
            const INFINITY: $int = <$float>::INFINITY.to_bits() as $int;
            // Maps bits to an integer in the floats' order, and back.
            let order = |bits: $int| bits ^ (bits >> (<$int>::BITS - 1) & <$int>::MAX);
            let (mut min, mut max) = (INFINITY, order(INFINITY | <$int>::MIN));
            let [mut negative, mut positive, mut nan, mut pos_inf, mut neg_inf]: [$int; 5] = [0; 5];
            let (no_min, no_max) = (min, max);
            for element in block {
                let key = order(<$int>::from_le_bytes(*element));
                (min, max) = (min.min(key), max.max(key));
                // Negative zero is -1.
                negative += <$int>::from(key < -1);
                positive += <$int>::from(key > 0);
            }

            let mut cleaned;
            let mut finite = block;
            if max >= no_min || min <= no_max {
                (cleaned, min, max, negative, positive) = ([[0; _]; BLOCK], no_min, no_max, 0, 0);
                for (clean, element) in cleaned.iter_mut().zip(block) {
                    let bits = <$int>::from_le_bytes(*element);
                    let (key, keep) = (order(bits), -<$int>::from(bits & <$int>::MAX < INFINITY));
                    (min, max) = (min.min(key & keep | no_min & !keep), max.max(key & keep | no_max & !keep));
                    negative += <$int>::from(key & keep < -1);
                    positive += <$int>::from(key & keep > 0);
                    nan += <$int>::from(bits & <$int>::MAX > INFINITY);
                    pos_inf += <$int>::from(key == no_min);
                    neg_inf += <$int>::from(key == no_max);
                    *clean = (bits & keep).to_le_bytes();
                }
                finite = &cleaned[..block.len()];
            }

            let (mut sums, mut abs_sums) = ([0f64; LANES], [0f64; LANES]);
            let (rows, rest) = finite.as_chunks::<LANES>();
            for row in rows {
                for lane in 0..LANES {
                    let x = f64::from(<$float>::from_le_bytes(row[lane]));
                    sums[lane] += x;
                    abs_sums[lane] += x.abs();
                }
            }
            let rest = rest.iter().map(|element| f64::from(<$float>::from_le_bytes(*element)));
            let value = |key| f64::from(<$float>::from_le_bytes(order(key).to_le_bytes()));
            Tally(Stats {
                count: block.len() as u64,
                nan: nan as u64,
                pos_inf: pos_inf as u64,
                neg_inf: neg_inf as u64,
                zero: block.len() as u64 - (negative + positive + nan + pos_inf + neg_inf) as u64,
                negative: negative as u64,
                positive: positive as u64,
                min: value(min),
                max: value(max),
                mean: total(&sums) + rest.clone().sum::<f64>(),
                abs_mean: total(&abs_sums) + rest.map(f64::abs).sum::<f64>(),
            })
        }
    };
}
scan!(scan_f32, f32, i32);
scan!(scan_f64, f64, i64);

/// Kept out of line, because a sum in sight of the lanes makes the compiler split their vectors.
#[inline(never)]
fn total(lanes: &[f64; LANES]) -> f64 {
    (0..4).map(|at| (lanes[at] + lanes[at + 4]) + (lanes[at + 8] + lanes[at + 12])).sum()
}
