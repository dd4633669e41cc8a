//! A seeded mutation fuzzer for the parsers. `LASTGOOD_FUZZ=1000000 cargo test --lib fuzz` runs it for longer.

use fastrand::Rng;

use crate::TensorView;
use crate::debugger::Watchpoint;
use crate::tensor::Slice;

const DEFAULT_INPUTS: u64 = 20_000;
/// Numbers at the edges of the types that parsers read them into, and awkward text.
const EDGES: [&str; 20] = [
    "0",
    "-1",
    "+1",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "99999999999999999999999",
    "1e39",
    "1e-50",
    "1e999",
    "nan",
    "inf",
    "-0",
    ".",
    " ",
    "\r\n",
    "\u{feff}",
    "é",
];

/// Calls `check` with mutations of `seeds`, and names the input if it panics.
pub fn mutate(seeds: &[&[u8]], check: impl Fn(&[u8])) {
    let inputs = std::env::var("LASTGOOD_FUZZ").map_or(DEFAULT_INPUTS, |count| count.parse().unwrap());
    for number in 0..inputs {
        let mut rng = Rng::with_seed(number);
        let mut input = seeds[rng.usize(..seeds.len())].to_vec();
        for _ in 0..rng.usize(1..5) {
            let other = seeds[rng.usize(..seeds.len())];
            let (start, from) = (rng.usize(..=input.len()), rng.usize(..other.len()));
            let new = match rng.u8(..6) {
                0 => vec![rng.u8(..)],
                1 => Vec::new(),
                2 => vec![0xff; rng.usize(1..=8)],
                3 => EDGES[rng.usize(..EDGES.len())].into(),
                _ => other[from..other.len().min(from + rng.usize(1..12))].to_vec(),
            };
            let replaced = if rng.bool() { new.len() } else { rng.usize(..4) };
            input.splice(start..input.len().min(start + replaced), new);
        }
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&input)));
        assert!(checked.is_ok(), "input {number}: {}", input.escape_ascii());
    }
}

#[test]
fn a_condition_that_parses_prints_as_itself() {
    let seeds: [&[u8]; 4] = [
        b"tensor_too_large:max_gt=100@encoder,head",
        b"weight_not_changed(rtol = 1e-5, atol=0)",
        b"tensor_range:range_percentage_gt=75,range_start_inclusive=-1,range_end_inclusive=0",
        b"tensor_overflow@op=ReLU",
    ];
    mutate(&seeds, |input| {
        if let Ok(watchpoint) = String::from_utf8_lossy(input).parse::<Watchpoint>() {
            assert_eq!(watchpoint.to_string().parse::<Watchpoint>().unwrap(), watchpoint);
        }
    });
}

#[test]
fn a_slice_that_parses_stays_inside_the_tensor() {
    let elements: Vec<u8> = (0..24).collect();
    let tensors = [&[2, 3, 4][..], &[24], &[6, 4]].map(|shape| TensorView::new(shape, &elements).unwrap());
    mutate(&[b"[0, 1:3, :]", b"[-1, ::-2]", b"2:20:3", b"[:,:,1]"], |input| {
        let Ok(slice) = String::from_utf8_lossy(input).parse::<Slice>() else { return };
        for part in tensors.iter().filter_map(|tensor| tensor.slice(&slice).ok()) {
            let distinct: std::collections::BTreeSet<u8> = part.values.iter().map(|&value| value as u8).collect();
            assert_eq!(distinct.len(), part.shape.iter().product::<usize>());
        }
    });
}
