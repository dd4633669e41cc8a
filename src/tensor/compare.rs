//! The change in a tensor since an earlier step.

use super::{Numbers, TensorView};
use crate::{Error, Result};

impl TensorView<'_> {
    /// Its elements minus those of `previous`, which must have the same type and shape.
    ///
    /// A difference of at most `tolerance` (from 0 to 1) times the largest finite one becomes 0.
    pub fn compare(&self, previous: &TensorView<'_>, tolerance: f64) -> Result<Numbers> {
        if !(0.0..=1.0).contains(&tolerance) {
            return Err(Error::Invalid(format!("the tolerance is {tolerance}; give a number from 0 to 1")));
        }
        if (self.dtype(), self.shape()) != (previous.dtype(), previous.shape()) {
            let [now, before] = [self, previous].map(|view| format!("{} {:?}", view.dtype(), view.shape()));
            return Err(Error::Invalid(format!("cannot compare {now} with {before}; type and shape must be equal")));
        }
        let mut values: Vec<f64> = self.numbers().zip(previous.numbers()).map(|(now, before)| now - before).collect();
        let largest = values.iter().map(|change| change.abs()).filter(|change| change.is_finite()).fold(0.0, f64::max);
        values.iter_mut().filter(|change| change.abs() <= tolerance * largest).for_each(|change| *change = 0.0);
        Ok(Numbers { shape: self.shape().to_vec(), values })
    }
}
