//! Finds where two timelines part.

pub(super) mod mismatch;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::iter::Peekable;

use super::{Checkpoint, Evidence, Timeline};
use crate::catalog::CheckpointInfo;
use crate::debugger::TensorRecord;
use crate::history::Attempt;
use crate::{Error, Result, Value};

/// How two timelines compare at the steps and names that they share. Each pair has this one's item first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diff {
    /// The earliest difference. Within a step, recorded tensors come first, then scalars, then the checkpoint.
    pub first_difference: Option<FirstDifference>,
    /// How many pairs were compared. If none, the lack of a difference means nothing.
    pub compared: u64,
    /// How many of them have unequal bytes and no kept values, and passed on their statistics alone.
    pub passed_on_stats: u64,
    /// The last step of each.
    pub last_steps: [Option<u64>; 2],
    /// The names of each that the other has at none of the same steps. Only shared checkpoints are read.
    pub unmatched: [Vec<(Origin, String)>; 2],
    /// The config's keys, joined by dots, whose values differ or are missing.
    pub config_differences: Vec<(String, [Option<Value>; 2])>,
}

/// The place at which two timelines differ.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FirstDifference {
    /// The step.
    pub step: u64,
    /// Where the name is from.
    pub source: Origin,
    /// The tensor or scalar.
    pub name: String,
    /// The lowest rank on which it differs.
    pub rank: u32,
    /// A recorded tensor's slot, or 0.
    pub slot: u32,
    /// What differs.
    pub evidence: Evidence,
}

/// The part of a run that a name belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Origin {
    /// A recorded tensor.
    Recording,
    /// A logged scalar.
    Scalar,
    /// A checkpoint's tensor.
    Checkpoint,
}

impl Timeline<'_> {
    /// Compares it with another, bit for bit. Gauges are left out.
    ///
    /// It holds one step's records, or one scalar's series, at a time.
    pub fn diff(&self, other: &Timeline<'_>) -> Result<Diff> {
        self.compare(other, None)
    }

    /// As [`Timeline::diff`], but each number may be off by `tolerance`.
    pub fn diff_within(&self, other: &Timeline<'_>, tolerance: f64) -> Result<Diff> {
        if !(0.0..f64::INFINITY).contains(&tolerance) {
            return Err(Error::Invalid(format!("the tolerance is {tolerance}; give a finite number of 0 or more")));
        }
        self.compare(other, Some(tolerance))
    }

    fn compare(&self, other: &Timeline<'_>, tolerance: Option<f64>) -> Result<Diff> {
        let mut search = Search { sides: [*self, *other], tolerance, diff: Diff::default(), names: Default::default() };
        search.recordings()?;
        for rank in BTreeSet::from_iter([self.scalar_ranks()?, other.scalar_ranks()?].concat()) {
            search.scalars(rank)?;
        }
        search.checkpoints()?;
        let Search { mut diff, names, .. } = search;
        diff.unmatched = names.map(|names| {
            let unmatched = names.into_iter().filter(|(_, matched)| !matched);
            unmatched.map(|((origin, name), _)| (origin, name)).collect()
        });
        config_changes("", [Some(&self.last_config()?), Some(&other.last_config()?)], &mut diff.config_differences);
        Ok(diff)
    }

    fn last_config(&self) -> Result<Value> {
        let mut attempts = Attempt::all(&self.core.store)?.into_iter();
        Ok(attempts.rfind(|it| self.attempt.is_none_or(|id| it.id == id)).map(|it| it.config).unwrap_or_default())
    }
}

struct Search<'a> {
    sides: [Timeline<'a>; 2],
    tolerance: Option<f64>,
    diff: Diff,
    /// For each side, whether a name has met its counterpart.
    names: [BTreeMap<(Origin, String), bool>; 2],
}

impl Search<'_> {
    fn recordings(&mut self) -> Result<()> {
        let recordings = self.sides.map(|side| side.recordings());
        let mut streams =
            [recordings[0].tensors(0..=u64::MAX)?, recordings[1].tensors(0..=u64::MAX)?].map(Iterator::peekable);
        // An error sorts first, so that it is taken at once.
        while let Some(step) =
            streams.iter_mut().filter_map(|it| Some(it.peek()?.as_ref().map_or(0, |record| record.step))).min()
        {
            let (ours, theirs) = (take_step(&mut streams[0], step)?, take_step(&mut streams[1], step)?);
            // A module that is called twice records its name twice; the calls are paired in order.
            let mut waiting = HashMap::<_, VecDeque<_>>::new();
            for record in &theirs {
                waiting.entry((record.rank, record.slot, &record.name)).or_default().push_back(record);
            }
            for a in &ours {
                let b = waiting.get_mut(&(a.rank, a.slot, &a.name)).and_then(VecDeque::pop_front);
                self.meet(Origin::Recording, &label(a), [Some(step), b.map(|_| step)], b.is_some());
                let Some(b) = b.filter(|_| self.is_open(step)) else { continue };
                let evidence = mismatch::of_records(&recordings, [a, b], self.tolerance)?;
                let unproven = evidence.is_none() && a.hash != b.hash && !(a.has_values() && b.has_values());
                self.diff.passed_on_stats += u64::from(unproven);
                self.note(step, Origin::Recording, (&a.name, a.rank, a.slot), evidence);
            }
            for b in waiting.into_values().flatten() {
                self.meet(Origin::Recording, &label(b), [None, Some(step)], false);
            }
        }
        Ok(())
    }

    fn scalars(&mut self, rank: u32) -> Result<()> {
        let sides = self.sides.map(|side| side.rank(rank));
        let names = [sides[0].scalar_names()?, sides[1].scalar_names()?];
        for name in names.iter().flatten().collect::<BTreeSet<_>>() {
            let read = |side: usize| names[side].binary_search(name).ok().map(|_| sides[side].scalars(name));
            let series = [read(0).transpose()?, read(1).transpose()?];
            if series.iter().flatten().any(|series| series.gauge) {
                continue;
            }
            let mut matched = false;
            if let [Some(a), Some(b)] = &series {
                for (&step, &value) in a.steps.iter().zip(&a.values) {
                    let Ok(at) = b.steps.binary_search(&step) else { continue };
                    matched = true;
                    if !self.is_open(step) {
                        break;
                    }
                    let pair = [value, b.values[at]];
                    let evidence =
                        mismatch::numbers_differ(pair, self.tolerance).then_some(Evidence::Values { index: 0, pair });
                    self.note(step, Origin::Scalar, (name, rank, 0), evidence);
                }
            }
            self.meet(
                Origin::Scalar,
                &on_rank(name, rank),
                series.map(|series| series?.steps.last().copied()),
                matched,
            );
        }
        Ok(())
    }

    fn checkpoints(&mut self) -> Result<()> {
        let [ours, theirs] = [self.sides[0].checkpoints()?, self.sides[1].checkpoints()?];
        for (last, infos) in self.diff.last_steps.iter_mut().zip([&ours, &theirs]) {
            *last = infos.last().map(|info| info.step).max(*last);
        }
        for info in ours {
            let Ok(at) = theirs.binary_search_by_key(&info.step, |info| info.step) else { continue };
            for rank in 0..info.world_size.min(theirs[at].world_size) {
                let read =
                    |side: usize, info: CheckpointInfo| Checkpoint::read(self.sides[side].core, info.key(), rank);
                self.states(&read(0, info)?, &read(1, theirs[at])?)?;
            }
            if !self.is_open(info.step) {
                break;
            }
        }
        Ok(())
    }

    fn states(&mut self, ours: &Checkpoint, theirs: &Checkpoint) -> Result<()> {
        let (step, rank) = (ours.step(), ours.rank());
        let mut waiting: HashMap<_, _> = theirs.tensors().collect();
        for (name, a) in ours.tensors() {
            let b = waiting.remove(name);
            self.meet(Origin::Checkpoint, name, [Some(step), b.map(|_| step)], b.is_some());
            // A sharded tensor is the same on every rank, and comparing it means reading it.
            if let Some(b) = b.filter(|_| self.is_open(step) && (rank == 0 || a.stored().is_some())) {
                self.note(step, Origin::Checkpoint, (name, rank, 0), mismatch::of_stored([a, b], self.tolerance)?);
            }
        }
        for name in waiting.into_keys() {
            self.meet(Origin::Checkpoint, name, [None, Some(step)], false);
        }
        Ok(())
    }

    /// Whether a difference at this step would be the first.
    fn is_open(&self, step: u64) -> bool {
        self.diff.first_difference.as_ref().is_none_or(|first| step < first.step)
    }

    /// Notes that a name was seen on the sides that have a step.
    fn meet(&mut self, origin: Origin, name: &str, steps: [Option<u64>; 2], matched: bool) {
        for side in (0..2).filter(|&side| steps[side].is_some()) {
            self.diff.last_steps[side] = self.diff.last_steps[side].max(steps[side]);
            *self.names[side].entry((origin, name.into())).or_default() |= matched;
        }
    }

    fn note(&mut self, step: u64, origin: Origin, (name, rank, slot): (&str, u32, u32), evidence: Option<Evidence>) {
        self.diff.compared += 1;
        if let Some(evidence) = evidence {
            self.diff.first_difference =
                Some(FirstDifference { step, source: origin, name: name.into(), rank, slot, evidence });
        }
    }
}

fn take_step(
    stream: &mut Peekable<impl Iterator<Item = Result<TensorRecord>>>,
    step: u64,
) -> Result<Vec<TensorRecord>> {
    std::iter::from_fn(|| stream.next_if(|next| !next.as_ref().is_ok_and(|record| record.step != step))).collect()
}

fn on_rank(name: &str, rank: u32) -> String {
    if rank == 0 { name.to_owned() } else { format!("{name} (rank {rank})") }
}

fn label(record: &TensorRecord) -> String {
    match (record.slot, record.rank) {
        (0, 0) => record.name.clone(),
        (slot, rank) => format!("{} (slot {slot}, rank {rank})", record.name),
    }
}

fn config_changes(path: &str, pair: [Option<&Value>; 2], changes: &mut Vec<(String, [Option<Value>; 2])>) {
    match pair {
        [Some(a @ Value::Map(_)), Some(b @ Value::Map(_))] => {
            let mut by_key = BTreeMap::<_, [_; 2]>::new();
            for (side, map) in [a, b].into_iter().enumerate() {
                for (key, value) in map.entries() {
                    let key = key.as_text().map_or_else(|| key.to_string(), String::from);
                    by_key.entry(key).or_default()[side] = Some(value);
                }
            }
            for (key, pair) in by_key {
                config_changes(&if path.is_empty() { key } else { format!("{path}.{key}") }, pair, changes);
            }
        }
        [Some(Value::Float(a)), Some(Value::Float(b))] if a.is_nan() && b.is_nan() => {}
        [a, b] if a != b => changes.push((path.into(), pair.map(Option::<&Value>::cloned))),
        _ => {}
    }
}
