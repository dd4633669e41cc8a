//! Compares two finished runs, bit for bit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use lastgood::{Run, Which};

use super::trainer::ACCURACY;

/// How the killed run compares with the uninterrupted one.
pub struct Comparison {
    /// How many tensors the last checkpoint has.
    pub tensors: usize,
    /// How many values were logged.
    pub values: usize,
    /// The killed run's last accuracy on the held-out rows, from 0 to 1.
    pub accuracy: f64,
    /// The first tensor and the first logged value that differ, if any do.
    pub differences: Vec<String>,
}

impl Comparison {
    pub fn of(reference: &Path, killed: &Path) -> Result<Self> {
        let (reference, killed) = (Run::open_readonly(reference)?, Run::open_readonly(killed)?);
        let (tensors, values) = (tensors_of(&killed)?, values_of(&killed)?);
        let tensor = first_difference(&tensors_of(&reference)?, &tensors).map(|name| format!("tensor {name}"));
        let value =
            first_difference(&values_of(&reference)?, &values).map(|(step, name)| format!("{name} at step {step}"));
        Ok(Comparison {
            tensors: tensors.len(),
            values: values.len(),
            accuracy: killed.scalars(ACCURACY)?.values.pop().context("the run has no evaluation")?,
            differences: tensor.into_iter().chain(value).collect(),
        })
    }
}

fn tensors_of(run: &Run) -> Result<BTreeMap<String, Vec<u8>>> {
    run.load(Which::Newest)?.tensors().map(|(name, tensor)| Ok((name.to_owned(), tensor.to_bytes()?))).collect()
}

fn values_of(run: &Run) -> Result<BTreeMap<(u64, String), u64>> {
    let mut all = BTreeMap::new();
    for name in run.timeline().scalar_names()? {
        let series = run.scalars(&name)?;
        all.extend(
            series.steps.iter().zip(&series.values).map(|(&step, value)| ((step, name.clone()), value.to_bits())),
        );
    }
    Ok(all)
}

/// The lowest key that only one map has, or under which the two differ.
fn first_difference<K: Ord + Clone, V: PartialEq>(one: &BTreeMap<K, V>, other: &BTreeMap<K, V>) -> Option<K> {
    let keys: BTreeSet<&K> = one.keys().chain(other.keys()).collect();
    keys.into_iter().find(|key| one.get(key) != other.get(key)).cloned()
}

#[cfg(test)]
mod tests {
    use lastgood::{State, TensorView};

    use super::*;

    #[test]
    fn one_changed_bit_or_one_lost_value_is_a_difference() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let make = |name: &str, weight: f32, losses: &[f64]| -> Result<_> {
            let run = Run::open(folder.path().join(name))?;
            for (step, &loss) in (1..).zip(losses) {
                run.log(step, [("loss", loss)])?;
            }
            run.log(2, [(ACCURACY, 1.0)])?;
            run.commit(2, State::new().put("weight", TensorView::vector(&[weight])))?;
            Ok(run.path().to_owned())
        };
        let reference = make("reference", 0.0, &[1.0, 0.0])?;
        let against = |path: std::path::PathBuf| Comparison::of(&reference, &path).map(|found| found.differences);
        assert!(against(make("same", 0.0, &[1.0, 0.0])?)?.is_empty());
        assert_eq!(against(make("signs", -0.0, &[1.0, -0.0])?)?, ["tensor weight", "loss at step 2"]);
        assert_eq!(against(make("lost", 0.0, &[1.0])?)?, ["loss at step 2"]);
        Ok(())
    }
}
