//! Reads scalars, media and hyperparameters from TensorBoard's event files.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::Path;

use prost::Message;

use super::points::Points;
use super::proto::{Event, START};
use super::tfrecord::Next;
use super::{event_files, media, tfrecord};
use crate::Result;
use crate::error::IoContext;
use crate::exchange::files::{fault, source};
use crate::exchange::progress::Progress;
use crate::wait::check_interrupt;

pub(super) fn read(path: &Path, progress: Progress<'_>, points: &mut Points) -> Result<()> {
    let folders = if path.is_dir() { event_files::find(path)? } else { [(String::new(), vec![path.into()])].into() };
    if folders.is_empty() {
        return Err(fault(path, None, "no file in it or below it has tfevents in its name"));
    }
    let size = |file: &Path| file.metadata().map_or(0, |metadata| metadata.len());
    let (mut done, total) = (0, folders.values().flatten().map(|file| size(file)).sum());
    for (prefix, files) in folders {
        let mut folder = Folder { prefix, plugins: HashMap::new(), points };
        for file in &files {
            folder.read_file(file, Progress(&|read, _| progress.tell(done + read, total)))?;
            done += size(file);
        }
        points.end_source();
    }
    Ok(())
}

/// The files of one folder, which continue each other.
struct Folder<'a> {
    prefix: String,
    /// A writer need say only once which plugin a tag's tensors are for.
    plugins: HashMap<String, String>,
    points: &'a mut Points,
}

impl Folder<'_> {
    fn read_file(&mut self, path: &Path, progress: Progress<'_>) -> Result<()> {
        let mut input = BufReader::new(source::open(path, progress)?.0);
        let (mut record, mut offset) = (Vec::new(), 0);
        loop {
            check_interrupt()?;
            let here = |detail| fault(path, None, format!("at byte {offset}, {detail}"));
            match tfrecord::read(&mut input, &mut record).doing("read", path)? {
                Next::Record(bytes) => {
                    let event = Event::decode(record.as_slice());
                    self.add(event.map_err(|cause| here(format!("a record is not an event ({cause})")))?)
                        .map_err(here)?;
                    offset += bytes;
                }
                Next::End => return Ok(()),
                Next::Cut => {
                    let name = format!("{}{}", self.prefix, path.file_name().unwrap_or_default().display());
                    self.points.note(format!("{name:?} is cut short, and was read up to byte {offset}"));
                    return Ok(());
                }
                Next::Damaged if offset == 0 => return Err(fault(path, None, "it is not a TensorBoard event file")),
                Next::Damaged => {
                    let remedy = format!("a copy of its first {offset} bytes will import");
                    return Err(here(format!("a record fails its checksum; {remedy}")));
                }
            }
        }
    }

    fn add(&mut self, event: Event) -> Result<(), String> {
        let step = u64::try_from(event.step);
        if event.session_log.is_some_and(|log| log.status == START) {
            self.points.purge(step.unwrap_or(0));
        }
        for mut value in event.summary.into_iter().flat_map(|summary| summary.values) {
            if let Some(plugin) = value.metadata.take().and_then(|metadata| metadata.plugin) {
                if plugin.name == "hparams" {
                    media::read_settings(&plugin.content).for_each(|(key, setting)| self.points.set(key, setting));
                    continue;
                }
                self.plugins.insert(value.tag.clone(), plugin.name);
            }
            let (plugin, name) =
                (self.plugins.get(&value.tag).map_or("", |it| it), format!("{}{}", self.prefix, value.tag));
            let tensor = || value.tensor.as_ref().filter(|_| plugin == "scalars")?.scalar();
            match (value.simple_value.map(f64::from).or_else(tensor), step) {
                (_, Err(_)) => self.points.skip("at a negative step", &name),
                (Some(number), Ok(step)) => {
                    // TensorBoard takes a step that comes again for a restart, marked or not.
                    self.points.rewind(&name, step);
                    self.points.push(&name, step, number, Some(event.wall_time))?;
                }
                (None, Ok(step)) => {
                    let found = media::read(value, plugin);
                    if found.is_empty() {
                        self.points.skip("of a kind that a run does not hold", &name);
                    }
                    for (own, media) in found {
                        self.points.push_media(format!("{}{own}", self.prefix), step, media, event.wall_time)?;
                    }
                }
            }
        }
        Ok(())
    }
}
