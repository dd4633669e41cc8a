//! The parts of a block of scalars, each a zstd frame.
//!
//! The first is the directory: an archived `Vec<Segment>`, sorted by name. Each other part holds up to
//! [`PART_VALUES`] values as three columns of 64-bit words: the steps and the times as zigzag differences, and the bits
//! of the values. A column is stored by byte planes, so the zeros that pad a `float32` or a small difference vanish.

use super::codec::{self, Record};
use super::records::{ArchivedScalarBlock, Block, Parts, Segment};

/// The kind that such blocks are stored under.
pub(crate) const SCALARS: &str = "scalars";
/// A block of this many values is not merged any further.
pub(crate) const FULL_BLOCK_VALUES: u64 = 1 << 20;
/// Reading one value means expanding this many.
const PART_VALUES: usize = 4096;
const WORD: usize = size_of::<u64>();
const POINT_BYTES: usize = 3 * WORD;

/// A logged value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub step: u64,
    pub value: f64,
    pub time_ms: u64,
}

/// Builds a block.
#[derive(Default)]
pub(crate) struct Columns {
    directory: Vec<Segment>,
    parts: Vec<Vec<u8>>,
    open: Vec<Point>,
    compressor: Option<zstd::bulk::Compressor<'static>>,
}

impl Columns {
    /// Adds values of a scalar. The names must come in ascending order.
    pub fn push(&mut self, name: &str, gauge: bool, points: impl IntoIterator<Item = Point>) {
        let mut continues = self.directory.last().is_some_and(|last| last.name == name && last.gauge == gauge);
        for point in points {
            if !std::mem::replace(&mut continues, true) || self.open.is_empty() {
                self.directory.push(segment(name, gauge, self.parts.len() + 1, self.open.len()));
            }
            self.directory.last_mut().into_iter().for_each(|segment| segment.note(&point));
            self.open.push(point);
            if self.open.len() == PART_VALUES {
                self.end_part();
            }
        }
    }

    /// `None` if it has no values.
    pub fn finish(mut self) -> Option<Block> {
        let (min_step, max_step) =
            (self.directory.iter().map(|it| it.min_step).min()?, self.directory.iter().map(|it| it.max_step).max()?);
        if !self.open.is_empty() {
            self.end_part();
        }
        let directory = self.compress(&codec::encode(&self.directory));
        self.parts.insert(0, directory);
        Some(Block {
            count: self.directory.iter().map(|segment| u64::from(segment.count)).sum(),
            min_step,
            max_step,
            non_finite: self.directory.iter().any(|segment| segment.infinities + segment.nans > 0),
            pattern: self.pattern().unwrap_or(0),
            parts: Parts::Inline(self.parts),
        })
    }

    fn pattern(&self) -> Option<u64> {
        let mut kinds = Vec::new();
        for Segment { name, gauge, count, infinities, nans, .. } in &self.directory {
            let kind = [(0, 0), (*count, 0), (0, *count)].iter().position(|all| *all == (*infinities, *nans))?;
            kinds.push([codec::checksum(name.as_bytes()), u64::from(*gauge), kind as u64]);
        }
        kinds.dedup();
        let is_mixed = kinds.windows(2).any(|pair| pair[0][0] == pair[1][0]);
        (!is_mixed).then(|| codec::checksum(bytemuck::cast_slice(&kinds)))
    }

    fn end_part(&mut self) {
        let mut bytes = Vec::with_capacity(self.open.len() * POINT_BYTES);
        let values = Vec::from_iter(self.open.iter().map(|point| point.value.to_bits()));
        for column in [differences(&self.open, |it| it.step), differences(&self.open, |it| it.time_ms), values] {
            for plane in 0..WORD {
                bytes.extend(column.iter().map(|word| (word >> (8 * plane)) as u8));
            }
        }
        let part = self.compress(&bytes);
        self.parts.push(part);
        self.open.clear();
    }

    fn compress(&mut self, bytes: &[u8]) -> Vec<u8> {
        let compressor = self.compressor.get_or_insert_with(|| zstd::bulk::Compressor::new(1).expect("1 is a level"));
        compressor.compress(bytes).expect("compressing into memory cannot fail")
    }
}

fn segment(name: &str, gauge: bool, part: usize, start: usize) -> Segment {
    let (name, part, start) = (name.to_owned(), part as u32, start as u32);
    let outline = Some([f64::NAN; 3]);
    Segment { name, gauge, min_step: u64::MAX, max_step: 0, part, start, count: 0, infinities: 0, nans: 0, outline }
}

impl Segment {
    /// The segment that these values would make on their own.
    pub(crate) fn of(name: &str, gauge: bool, points: &[Point]) -> Self {
        let mut segment = segment(name, gauge, 1, 0);
        points.iter().for_each(|point| segment.note(point));
        segment
    }

    fn note(&mut self, point: &Point) {
        let rising = self.outline.filter(|_| self.count == 0 || point.step > self.max_step);
        self.outline = rising.map(|[low, high, _]| [low.min(point.value), high.max(point.value), point.value]);
        (self.min_step, self.max_step) = (self.min_step.min(point.step), self.max_step.max(point.step));
        self.count += 1;
        self.infinities += u32::from(point.value.is_infinite());
        self.nans += u32::from(point.value.is_nan());
    }
}

fn differences(points: &[Point], field: impl Fn(&Point) -> u64) -> Vec<u64> {
    let mut before = 0;
    let differences =
        points.iter().map(|point| field(point).wrapping_sub(std::mem::replace(&mut before, field(point))));
    differences.map(|difference| (difference << 1) ^ ((difference as i64 >> 63) as u64)).collect()
}

/// A block's first part. `None` if it is not a directory.
pub(crate) fn directory(part: &[u8]) -> Option<Vec<Segment>> {
    Record::<Vec<Segment>>::new(codec::aligned(&zstd::decode_all(part).ok()?)).map(|segments| segments.owned())
}

/// The values in one of a block's other parts.
pub(crate) fn points(part: &[u8]) -> Option<Vec<Point>> {
    let bytes = zstd::bulk::decompress(part, PART_VALUES * POINT_BYTES).ok()?;
    let count = Some(bytes.len() / POINT_BYTES).filter(|&count| count > 0 && count * POINT_BYTES == bytes.len())?;
    let [steps, times, values] = [0, 1, 2].map(|column| {
        let mut words = vec![0u64; count];
        for (plane, bytes) in bytes[column * WORD * count..].chunks_exact(count).take(WORD).enumerate() {
            words.iter_mut().zip(bytes).for_each(|(word, byte)| *word |= u64::from(*byte) << (8 * plane));
        }
        words
    });
    let sums = |words: Vec<u64>| {
        words.into_iter().scan(0u64, |sum, word| {
            *sum = sum.wrapping_add((word >> 1) ^ (word & 1).wrapping_neg());
            Some(*sum)
        })
    };
    let points = sums(steps).zip(sums(times)).zip(values);
    Some(points.map(|((step, time_ms), bits)| Point { step, value: f64::from_bits(bits), time_ms }).collect())
}

/// The values in one of format 1's blocks.
pub(crate) fn format1_points(block: &ArchivedScalarBlock) -> Vec<Point> {
    let steps = block.steps.iter().flat_map(|run| {
        let (first, stride) = (run.first.to_native(), u64::from(run.stride.to_native()));
        (0..u64::from(run.count.to_native())).map(move |index| first.wrapping_add(index * stride))
    });
    let points = steps.zip(block.values.iter()).enumerate().map(|(index, (step, value))| {
        let at = block.times_ms.partition_point(|time| time.0.to_native() as usize <= index);
        Point { step, value: value.to_native(), time_ms: block.times_ms.get(at).map_or(0, |time| time.1.to_native()) }
    });
    points.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_bit_comes_back(columns in prop::collection::vec(prop::collection::vec(any::<[u64; 3]>(), 1..6000), 1..4)) {
            let mut builder = Columns::default();
            for (name, column) in columns.iter().enumerate() {
                let points = column.iter().map(|&[step, bits, time_ms]| Point { step, value: f64::from_bits(bits), time_ms });
                builder.push(&name.to_string(), false, points);
            }
            let Parts::Inline(parts) = builder.finish().unwrap().parts else { unreachable!() };
            let mut found = vec![Vec::new(); columns.len()];
            for segment in directory(&parts[0]).unwrap() {
                let own = &points(&parts[segment.part as usize]).unwrap()[segment.start as usize..][..segment.count as usize];
                found[segment.name.parse::<usize>().unwrap()].extend(own.iter().map(|it| [it.step, it.value.to_bits(), it.time_ms]));
            }
            assert_eq!(found, columns);
        }
    }
}
