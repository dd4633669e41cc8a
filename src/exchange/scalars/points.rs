//! Holds what an import has read, until the whole file has proved good.

use std::collections::{BTreeMap, BTreeSet};

use crate::exchange::files::shown;
use crate::format::now_ms;
use crate::history::{MAX_NAME_BYTES, Point, WaitingMedia, keep_last};
use crate::{Media, Value};

/// They are held in memory and stored in one write.
const MAX_POINTS: usize = 20_000_000;
const MAX_MEDIA_BYTES: usize = 4 << 30;
const NAMES_SHOWN: usize = 5;
/// As seconds this is the year 5138, and as milliseconds 1973.
const FIRST_MILLISECOND: f64 = 1e11;

pub(super) struct Points {
    /// By source, so that a restart in one folder of event files leaves the others alone.
    closed: Vec<BTreeMap<String, Vec<Point>>>,
    open: BTreeMap<String, Vec<Point>>,
    count: usize,
    /// Those of the closed sources, and by name those of the open one.
    media: (Vec<WaitingMedia>, BTreeMap<String, Vec<WaitingMedia>>),
    media_bytes: usize,
    settings: BTreeMap<String, Value>,
    /// By reason: how many values, and of what.
    skipped: BTreeMap<&'static str, (u64, BTreeSet<String>)>,
    notes: Vec<String>,
    now_ms: u64,
}

impl Default for Points {
    fn default() -> Self {
        let (closed, open, count, media, media_bytes, settings, skipped, notes) = Default::default();
        Points { closed, open, count, media, media_bytes, settings, skipped, notes, now_ms: now_ms() }
    }
}

impl Points {
    /// `time` counts seconds or milliseconds from 1970.
    pub fn push(&mut self, name: &str, step: u64, value: f64, time: Option<f64>) -> Result<(), String> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("a scalar's name needs 1 to {MAX_NAME_BYTES} bytes, and one has {}", name.len()));
        }
        self.count += 1;
        if self.count > MAX_POINTS {
            return Err(format!("one import takes at most {MAX_POINTS} values; import it in parts"));
        }
        let point = Point { step, value, time_ms: self.in_ms(time) };
        match self.open.get_mut(name) {
            Some(points) => points.push(point),
            None => drop(self.open.insert(name.into(), vec![point])),
        }
        Ok(())
    }

    /// As for a scalar, a step that comes again takes the place of the later ones.
    pub fn push_media(&mut self, name: String, step: u64, Media(value): Media, time: f64) -> Result<(), String> {
        if value.check(&name).is_err() {
            self.skip("beyond the limits on media", &name);
            return Ok(());
        }
        self.media_bytes += size_of::<WaitingMedia>() + value.bytes.len();
        if self.media_bytes > MAX_MEDIA_BYTES {
            return Err(format!("one import takes at most {} GiB of media; import it in parts", MAX_MEDIA_BYTES >> 30));
        }
        let (time_ms, own) = (self.in_ms(Some(time)), self.media.1.entry(name.clone()).or_default());
        while own.pop_if(|it| it.step >= step).is_some() {}
        own.push(WaitingMedia { name, step, time_ms, value });
        Ok(())
    }

    /// Takes a hyperparameter.
    pub fn set(&mut self, key: String, value: Value) {
        if self.settings.insert(key.clone(), value.clone()).is_some_and(|old| old != value) {
            self.skip("of hyperparameters that a later one replaces", &key);
        }
    }

    /// The media of the closed sources by step, and the hyperparameters if there are any.
    pub fn take_others(&mut self) -> (Vec<WaitingMedia>, Option<Value>) {
        let (mut media, settings) = (std::mem::take(&mut self.media.0), std::mem::take(&mut self.settings));
        media.sort_by_key(|it| it.step);
        (
            media,
            (!settings.is_empty())
                .then(|| Value::Map(settings.into_iter().map(|(key, it)| (key.into(), it)).collect())),
        )
    }

    fn in_ms(&self, time: Option<f64>) -> u64 {
        let in_ms = |time: f64| if time < FIRST_MILLISECOND { time * 1e3 } else { time }.round() as u64;
        time.filter(|time| time.is_finite() && *time > 0.0).map_or(self.now_ms, in_ms)
    }

    /// Forgets the present source's values from `step` on.
    pub fn purge(&mut self, step: u64) {
        self.media.1.values_mut().for_each(|own| own.retain(|it| it.step < step));
        self.open.retain(|_, points| {
            points.retain(|point| point.step < step);
            !points.is_empty()
        });
    }

    /// Forgets one scalar's values from `step` on, if it has come that far.
    pub fn rewind(&mut self, name: &str, step: u64) {
        while self.open.get_mut(name).and_then(|points| points.pop_if(|point| point.step >= step)).is_some() {}
    }

    /// Drops the scalars that only repeat another under its name and a suffix, as the bands of a W&B chart do.
    pub fn drop_repeats(&mut self, suffixes: &[&str]) {
        let bits = |points: &[Point]| Vec::from_iter(points.iter().map(|point| (point.step, point.value.to_bits())));
        let repeats = |(name, points): &(&String, &Vec<Point>)| {
            let other = suffixes.iter().find_map(|suffix| self.open.get(name.strip_suffix(suffix)?));
            other.is_some_and(|other| bits(other) == bits(points))
        };
        for name in Vec::from_iter(self.open.iter().filter(repeats).map(|(name, _)| name.clone())) {
            self.open.remove(&name);
        }
    }

    pub fn end_source(&mut self) {
        self.closed.push(std::mem::take(&mut self.open));
        self.media.0.extend(std::mem::take(&mut self.media.1).into_values().flatten());
    }

    /// `reason` completes "skipped 3 values ...".
    pub fn skip(&mut self, reason: &'static str, name: &str) {
        let (count, names) = self.skipped.entry(reason).or_default();
        *count += 1;
        if names.len() <= NAMES_SHOWN {
            names.insert(shown(name.as_bytes()));
        }
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Each scalar's last value for each step, and what the user should hear of.
    pub fn finish(mut self, note_repeats: bool) -> (BTreeMap<String, Vec<Point>>, Vec<String>) {
        self.end_source();
        let mut scalars = BTreeMap::<String, Vec<Point>>::new();
        for (name, mut points) in self.closed.drain(..).flatten() {
            scalars.entry(name).or_default().append(&mut points);
        }
        for (name, points) in &mut scalars {
            for _ in (0..keep_last(points)).filter(|_| note_repeats) {
                self.skip("for which a later row gives the same step another value", name);
            }
        }
        for (reason, (count, names)) in self.skipped {
            let more = if names.len() > NAMES_SHOWN { ", ..." } else { "" };
            let names = names.into_iter().take(NAMES_SHOWN).collect::<Vec<_>>().join(", ");
            let values = if count == 1 { "value" } else { "values" };
            self.notes.push(format!("skipped {count} {values} {reason} ({names}{more})"));
        }
        (scalars, self.notes)
    }
}
