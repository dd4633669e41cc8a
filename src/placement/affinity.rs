//! Affinities: the intersection of hard ones and the merge of soft ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Level, Resource, Universe};
use crate::{Error, Result};

const MILLION: u32 = 1_000_000;

/// A wish, or a demand, to be within one of some resources. The default is soft, weightless and empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Affinity {
    /// Whether it is a demand.
    pub hard: bool,
    /// How much a wish counts.
    pub weight: u64,
    /// The names of the alternatives.
    pub resources: BTreeSet<String>,
}

impl Affinity {
    /// A demand for one of these resources.
    pub fn hard(resources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Affinity { hard: true, ..Affinity::soft(0, resources) }
    }

    /// A wish for one of these resources.
    pub fn soft(weight: u64, resources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Affinity { hard: false, weight, resources: resources.into_iter().map(Into::into).collect() }
    }
}

impl fmt::Display for Affinity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.resources.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        if self.hard { write!(f, "hard {{{names}}}") } else { write!(f, "soft {} on {{{names}}}", self.weight) }
    }
}

/// For each level, the fraction of that level's weight which a resource needs to stay in a merge. The default is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thresholds(pub(super) [u32; 5]);

impl Thresholds {
    /// Sets a level's fraction, from 0 to 1. It is held in parts per million.
    pub fn set(&mut self, level: Level, share: f64) -> Result<()> {
        if !(0.0..=1.0).contains(&share) {
            return Err(Error::Invalid(format!("the {level} threshold must be from 0 to 1, not {share}")));
        }
        self.0[level as usize] = (share * f64::from(MILLION)).round() as u32;
        Ok(())
    }

    fn cut_off(&self, level: Level, total: u128) -> u128 {
        total * u128::from(self.0[level as usize]) / u128::from(MILLION)
    }
}

impl Universe {
    /// The coarsest resources that lie within a member of every hard affinity, by level and then name.
    ///
    /// It is `None` without a hard affinity, and empty if they cannot all be met.
    pub fn intersect(&self, affinities: &[Affinity]) -> Result<Option<Vec<&Resource>>> {
        let hard: Vec<_> = affinities.iter().filter(|affinity| affinity.hard).collect();
        let meets_all = |resource: &Resource| {
            hard.iter().all(|it| self.lineage(&resource.name).any(|above| it.resources.contains(&above.name)))
        };
        // A resource that meets them all and is no member has a parent that meets them too.
        let mut coarsest = BTreeMap::new();
        for name in hard.iter().flat_map(|affinity| &affinity.resources) {
            let member = self.known(name)?;
            if meets_all(member) && !self.lineage(name).nth(1).is_some_and(meets_all) {
                coarsest.insert((member.level, name), member);
            }
        }
        Ok((!hard.is_empty()).then(|| coarsest.into_values().collect()))
    }

    /// Sums soft affinities into one for each resource that reaches its threshold, by level and then name.
    ///
    /// Each affinity adds its weight once to every resource that contains any of its members.
    pub fn merge(&self, affinities: &[Affinity], thresholds: &Thresholds) -> Result<Vec<Affinity>> {
        let (mut weights, mut totals) = (BTreeMap::<(Level, &str), u64>::new(), [0u128; 5]);
        for affinity in affinities {
            if affinity.hard {
                return Err(Error::Invalid(format!("only soft affinities can be merged, not {affinity}")));
            }
            let mut reached = BTreeSet::new();
            for name in &affinity.resources {
                self.known(name)?;
                reached.extend(self.lineage(name).map(|resource| (resource.level, resource.name.as_str())));
            }
            for (level, name) in reached {
                let weight = weights.entry((level, name)).or_default();
                let overflow = || Error::Overflow { what: format!("the weight of {level} {name}") };
                *weight = weight.checked_add(affinity.weight).ok_or_else(overflow)?;
                totals[level as usize] += u128::from(affinity.weight);
            }
        }
        weights.retain(|&(level, _), weight| u128::from(*weight) >= thresholds.cut_off(level, totals[level as usize]));
        Ok(weights.into_iter().map(|((_, name), weight)| Affinity::soft(weight, [name])).collect())
    }
}

/// The hard ones among some affinities, for a message.
pub(super) fn demands(affinities: &[Affinity]) -> String {
    affinities.iter().filter(|it| it.hard).map(Affinity::to_string).collect::<Vec<_>>().join(" and ")
}
