//! Reads media back from their blocks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::block::OpenMedia;
use super::value::{Media, MediaInfo};
use crate::format::records::MediaItem;
use crate::format::time_from_ms;
use crate::history::intake::History;
use crate::wait::check_interrupt;
use crate::{Error, Result};

impl History {
    /// What a rank has logged on a timeline, by name and step.
    pub fn media_list(&self, attempt: Option<u32>, rank: u32) -> Result<Vec<MediaInfo>> {
        self.pick_media((attempt, rank), None, &(0..=u64::MAX), |block, index| {
            let MediaItem { name, step, time_ms, media_type, caption, len } = block.items[index].clone();
            Ok(MediaInfo { name, step, time: time_from_ms(time_ms), media_type, caption, bytes: len })
        })
    }

    /// The values of one name within `steps`, by step.
    pub fn media(&self, of: (Option<u32>, u32), name: &str, steps: &RangeInclusive<u64>) -> Result<Vec<(u64, Media)>> {
        self.pick_media(of, Some(name), steps, |block, index| {
            let (item, bytes) = (&block.items[index], block.bytes(&self.store, index)?);
            Ok((item.step, Media::new(&item.media_type, bytes).with_caption(&item.caption)))
        })
    }

    /// Takes something of the last value for each name and step, and starts again if a merge removes a block meanwhile.
    fn pick_media<T>(
        &self,
        (attempt, rank): (Option<u32>, u32),
        name: Option<&str>,
        steps: &RangeInclusive<u64>,
        pick: impl Fn(&OpenMedia, usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut tried = None;
        loop {
            let (spans, rows) = self.read(attempt, |view, spans| Ok((spans.clone(), view.media_rows()?)))?;
            let (listed, mut found) = (Vec::from_iter(rows.iter().map(|it| (it.key, it.packs()))), BTreeMap::new());
            // Backwards, since merges take the newest blocks, and the last value wins.
            let outcome = rows.into_iter().rev().filter(|row| row.key.0 == rank).try_for_each(|row| {
                let Some(last) = spans.last_step(row.key.1).map(|last| last.min(*steps.end())) else { return Ok(()) };
                if row.steps().0.max(*steps.start()) <= row.steps().1.min(last) {
                    let block = OpenMedia::new(&self.store, row)?;
                    for (index, item) in block.items.iter().enumerate().rev() {
                        let is_wanted =
                            (*steps.start()..=last).contains(&item.step) && name.is_none_or(|it| it == item.name);
                        if is_wanted && !found.contains_key(&(item.name.clone(), item.step)) {
                            found.insert((item.name.clone(), item.step), pick(&block, index)?);
                        }
                    }
                }
                Ok(())
            });
            match outcome {
                Err(Error::Removed { .. }) if tried.as_ref() != Some(&listed) => check_interrupt()?,
                Err(Error::Removed { .. }) => return Err(self.store.db.malformed("a block of media has no pack")),
                outcome => return outcome.map(|()| found.into_values().collect()),
            }
            tried = Some(listed);
        }
    }
}
