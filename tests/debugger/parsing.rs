//! A watchpoint's text is read back exactly, or refused with what is valid.

use lastgood::debugger::Watchpoint;

use crate::support::*;

#[test]
fn errors_list_what_is_valid() {
    for (text, words) in [
        ("tensor_overfow", "tensor_overflow"),
        ("", "weight_overflow"),
        ("tensor_too_large:max_lt=1", "abs_mean_gt"),
        ("tensor_too_large", "exactly one of abs_mean_gt, max_gt, min_gt, mean_gt"),
        ("tensor_too_large:max_gt=1,min_gt=1", "exactly one"),
        ("tensor_too_large:max_gt=1,max_gt=2", "twice"),
        ("tensor_too_large:max_gt=big", "needs a number"),
        ("tensor_too_large:max_gt=inf", "finite"),
        ("tensor_too_large:abs_mean_gt=-1", "0 or more"),
        ("weight_not_changed:rtol=nan", "0 or more"),
        ("tensor_all_zero:zero_percentage_ge=101", "from 0 to 100"),
        ("tensor_range:range_percentage_gt=1", "range_start_inclusive"),
        ("tensor_range:range_percentage_gt=1,range_start_inclusive=1,range_end_inclusive=0", "at most the end"),
    ] {
        refused(text.parse::<Watchpoint>(), words);
    }
}

#[test]
fn text_round_trips() {
    assert_eq!(point("Tensor_Too_Large(max_gt = 3)@a, b"), point("tensor_too_large:max_gt=3@a,b"));
    Watchpoint::recommended().iter().for_each(|original| assert_eq!(&point(&original.to_string()), original));
}
