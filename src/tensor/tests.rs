use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::tally::Tally;
use super::{DType, Stats, TensorView};

fn check_against_naive(view: &TensorView<'_>) {
    let finite: Vec<f64> = view.numbers().filter(|x| x.is_finite()).collect();
    let count = |test: fn(f64) -> bool| view.numbers().filter(|x| test(*x)).count() as u64;
    let shares = || finite.iter().map(|x| x / finite.len() as f64);
    let (stats, _) = view.summarise();
    let naive = Stats {
        count: view.count() as u64,
        nan: count(f64::is_nan),
        pos_inf: count(|x| x == f64::INFINITY),
        neg_inf: count(|x| x == f64::NEG_INFINITY),
        zero: count(|x| x == 0.0),
        negative: count(|x| x.is_finite() && x < 0.0),
        positive: count(|x| x.is_finite() && x > 0.0),
        min: finite.iter().copied().reduce(f64::min).unwrap_or(0.0),
        max: finite.iter().copied().reduce(f64::max).unwrap_or(0.0),
        ..stats
    };
    assert_eq!(stats, naive, "{}", view.dtype());
    let (mean, abs_mean): (f64, f64) = (shares().sum(), shares().map(f64::abs).sum());
    assert!((stats.mean - mean).abs() <= abs_mean * 1e-11, "{stats:?} {mean}");
    assert!((stats.abs_mean - abs_mean).abs() <= abs_mean * 1e-11, "{stats:?} {abs_mean}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn statistics_match_a_naive_count(seed: u64, count in prop_oneof![0..40usize, 0..3000usize], offset in 0..8usize) {
        let mut random = fastrand::Rng::with_seed(seed);
        for &dtype in DType::ALL {
            // These bytes combine to zeros of both signs, infinities and NaNs.
            let special = [0, 0, 0, 0, 0x80, 0x7f, 0xff, 0xf0, 0x7c];
            let byte = |_| if seed % 2 == 0 { random.u8(..) } else { special[random.usize(..special.len())] };
            let bytes: Vec<u8> = (0..offset + count * dtype.size()).map(byte).collect();
            let view = TensorView::from_bytes(dtype, &[count], &bytes[offset..]).unwrap();
            check_against_naive(&view);
            prop_assert_eq!(Tally::of(dtype, view.bytes()).finish(), Tally::portable(dtype, view.bytes()).finish());
        }
    }
}

#[test]
fn every_half_float_is_read_exactly() {
    for bits in 0..=u16::MAX {
        check_against_naive(&TensorView::vector(&[half::f16::from_bits(bits)]));
    }
}

#[test]
fn threads_change_nothing_and_one_bit_changes_the_hash() {
    let mut values: Vec<f32> = (0..200_003).map(|index| (index as f32).sin()).collect();
    let view = TensorView::vector(&values);
    check_against_naive(&view);
    let alone = view.summarise_on(1);
    assert_eq!(alone, view.summarise_on(3));
    values[200_002] = values[200_002].next_up();
    assert_ne!(alone.1, TensorView::vector(&values).summarise().1);
}

#[test]
fn statistics_leave_out_what_is_not_finite() {
    let (stats, _) = TensorView::vector(&[1., -2., 0., f32::NAN, f32::INFINITY, 4.]).summarise();
    let counts = Stats { count: 6, nan: 1, pos_inf: 1, zero: 1, negative: 1, positive: 2, ..Stats::default() };
    assert_eq!(stats, Stats { min: -2.0, max: 4.0, mean: 0.75, abs_mean: 1.75, ..counts });
    assert_eq!(TensorView::vector(&[f64::MAX; 2]).summarise().0.mean, f64::MAX);
}

#[test]
fn a_comparison_drops_small_changes() {
    let (now, before) = (TensorView::vector(&[1, 3, 7]), TensorView::vector(&[0, 1, 3]));
    assert_eq!(now.compare(&before, 0.5).unwrap().values, [0.0, 0.0, 4.0]);
    assert!(now.compare(&before, 1.5).is_err());
    assert!(now.compare(&TensorView::vector(&[0, 1]), 0.5).is_err());
}

#[test]
fn slices_follow_python() {
    let values: Vec<i32> = (0..24).collect();
    let slice = |text: &str| TensorView::new(&[2, 3, 4], &values).unwrap().slice(&text.parse()?);
    assert_eq!(slice("[0, 1:3, :]").unwrap().shape, [2, 4]);
    for (text, expected) in [
        ("[0, 1:3, 2:]", &[6., 7., 10., 11.][..]),
        ("-1,-1,::-2", &[23., 21.]),
        ("[:, 0, -99:1]", &[0., 12.]),
        ("[1, 2, 3]", &[23.]),
        ("[0, 0, 3:1]", &[]),
    ] {
        assert_eq!(slice(text).unwrap().values, expected, "{text}");
    }
    for (text, advice) in [
        ("[:, :, :]", "at most two ranges"),
        ("[0, 0]", "one item for each axis"),
        ("[0, 0, ::0]", "bad item"),
        ("[0, 3, 0]", "from -3 to 2"),
    ] {
        assert!(slice(text).unwrap_err().to_string().contains(advice), "{text}");
    }
}

#[test]
fn a_histogram_counts_each_finite_element_once() {
    let counts = |values: &[f64]| TensorView::vector(values).histogram(2).iter().map(|bin| bin.count).collect();
    let counts: [Vec<u64>; 4] =
        [counts(&[0., 1., 2., 4., 4., f64::NAN]), counts(&[3., 3.]), counts(&[]), counts(&[f64::MIN, f64::MAX])];
    assert_eq!(counts, [vec![2, 3], vec![2], vec![], vec![1, 1]]);
}
