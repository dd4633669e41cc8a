//! Finds the checkpoint with the best value of a scalar, and reads only the blocks that are new since the last search.

use std::collections::{BTreeMap, BTreeSet};

use crate::Result;
use crate::catalog::{IdKind, ScalarRow, Spans};
use crate::format::records::Best;
use crate::history::{History, OpenBlock};
use crate::store::{Store, View};

/// A timeline's checkpoints, each as its step and its attempt.
pub(super) type Steps = BTreeSet<(u64, u32)>;

/// Searches the timeline that `attempt` left. `earlier` is this handle's last result, if it has one.
pub(super) fn search(
    history: &History,
    attempt: Option<u32>,
    rule: (String, bool),
    steps: &Steps,
    earlier: Option<&Best>,
) -> Result<Best> {
    let select = |view: View<'_>, _: &Spans| {
        let stored = earlier.cloned().map_or_else(|| view.best_so_far(), |own| Ok(Some(own)))?;
        Ok((view.scalar_rows((0, 0, 0), Some(&rule.0))?, (stored, view.last_id(IdKind::ScalarBlock)?)))
    };
    history.with_scalars(attempt, select, |spans, mut rows, (earlier, block)| {
        let earlier = earlier.filter(|it| it.rule == rule && attempt.is_none()).and_then(|it| {
            let kept = spans.last_step(it.attempt)?;
            let stands = it.winner.is_none_or(|(step, _)| step <= kept && has_any(steps, step, step));
            stands.then_some(Best { step: it.step.min(kept), ..it })
        });
        let is_new = |row: &ScalarRow| {
            let last = spans.last_step(row.key.1).unwrap_or(0).min(row.max_step);
            earlier.as_ref().is_none_or(|earlier| row.key.2 > earlier.block || last > earlier.step)
        };
        // A later block may replace a value of a new one, so all from the first new one on are read.
        let (new, mut values) = (rows.split_off(rows.iter().position(is_new).unwrap_or(rows.len())), BTreeMap::new());
        add_values(&history.store, spans, new, (&rule.0, steps), &mut values)?;
        if let Some((step, bits)) = earlier.and_then(|earlier| earlier.winner)
            && values.entry(step).or_insert(f64::from_bits(bits)).to_bits() != bits
        {
            // The winner's value was logged again, so any other checkpoint may now be the best.
            add_values(&history.store, spans, rows, (&rule.0, steps), &mut values)?;
        }
        let score = |value: f64| if rule.1 { -value } else { value };
        let winner = values.into_iter().filter(|(_, it)| !it.is_nan()).min_by(|a, b| score(a.1).total_cmp(&score(b.1)));
        Ok(Best {
            rule: rule.clone(),
            winner: winner.map(|(step, value)| (step, value.to_bits())),
            attempt: spans.0.last().map_or(0, |(attempt, _)| *attempt),
            block,
            step: steps.last().map_or(0, |(step, _)| *step),
        })
    })
}

fn has_any(steps: &Steps, first: u64, last: u64) -> bool {
    steps.range((first, 0)..).next().is_some_and(|(step, _)| *step <= last)
}

/// Adds the last value in `rows` for each checkpoint's step that has none yet.
fn add_values(
    store: &Store,
    spans: &Spans,
    rows: Vec<ScalarRow>,
    (name, steps): (&str, &Steps),
    values: &mut BTreeMap<u64, f64>,
) -> Result<()> {
    for row in rows.into_iter().rev() {
        let Some(last) = spans.last_step(row.key.1) else { continue };
        let scores = |min: u64, max: u64| has_any(steps, min, max.min(last));
        if scores(row.min_step, row.max_step) {
            let (block, mut own) = (OpenBlock::new(store, row)?, BTreeMap::new());
            for segment in block.named(name).iter().filter(|segment| scores(segment.min_step, segment.max_step)) {
                let wanted: BTreeSet<u64> =
                    steps.range((segment.min_step, 0)..=(segment.max_step.min(last), !0)).map(|it| it.0).collect();
                let points = block.points(store, segment)?.filter(|point| wanted.contains(&point.step));
                own.extend(points.map(|point| (point.step, point.value)));
            }
            own.into_iter().for_each(|(step, value)| _ = values.entry(step).or_insert(value));
        }
    }
    Ok(())
}
