//! Writes scalars in each format, one value a row, in order of step.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::proto::{Event, Summary, Value};
use super::table::needs_guard;
use super::{Kind, event_files, tfrecord};
use crate::error::IoContext;
use crate::exchange::files::atomic::write_atomically;
use crate::exchange::files::source::{extension, unzipped};
use crate::exchange::progress::Progress;
use crate::history::Point;
use crate::wait::check_interrupt;
use crate::{Error, Result};

type Row<'a> = (&'a str, &'a Point);

/// Returns the file. `others` are further values for an event file, each with its time and step.
pub(super) fn write(
    scalars: &[(&str, Vec<Point>)],
    mut others: impl Iterator<Item = Result<((SystemTime, u64), Value)>>,
    path: &Path,
    kind: Kind,
    progress: Progress<'_>,
) -> Result<PathBuf> {
    let mut rows: Vec<Row<'_>> =
        scalars.iter().flat_map(|(name, points)| points.iter().map(move |point| (*name, point))).collect();
    rows.sort_by_key(|(_, point)| point.step);
    let path = &match (kind, rows.last()) {
        (Kind::Events, Some((name, Point { step, .. }))) if i64::try_from(*step).is_err() => {
            return Err(Error::Invalid(format!("step {step} of {name:?} is too large for TensorBoard; export to CSV")));
        }
        (Kind::Events, _) => event_files::target(path)?,
        _ => path.into(),
    };
    let mut write_rows = |output: &mut dyn Write| {
        let mut output = BufWriter::new(output);
        let (mut interrupt, mut done, total) = (Ok(()), 0, rows.len() as u64);
        let rows = rows.iter().copied().take_while(|_| {
            done += 1;
            progress.tell(done, total);
            interrupt = check_interrupt();
            interrupt.is_ok()
        });
        let written = match kind {
            Kind::Events => events(rows, &mut output),
            Kind::Table => table(rows, if extension(path) == "tsv" { b'\t' } else { b',' }, &mut output),
            Kind::JsonLines => json_lines(rows, &mut output),
        };
        interrupt.and(written.doing("write", path))?;
        for other in others.by_ref() {
            let ((time, step), value) = other?;
            let wall_time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            let (step, summary) = (step.try_into().unwrap_or(i64::MAX), Some(Summary { values: vec![value] }));
            let event = Event { wall_time, step, summary, ..Event::default() };
            tfrecord::write(&mut output, &event.encode_to_vec()).doing("write", path)?;
        }
        output.flush().doing("write", path)
    };
    write_atomically(path, |file| {
        if unzipped(path) == *path {
            return write_rows(file);
        }
        let mut gzip = GzEncoder::new(file, Compression::fast());
        write_rows(&mut gzip)?;
        gzip.try_finish().doing("write", path)
    })?;
    Ok(path.clone())
}

fn seconds(point: &Point) -> f64 {
    point.time_ms as f64 / 1e3
}

/// Values go out as `simple_value`, the one form that every reader of event files knows.
fn events<'a>(rows: impl Iterator<Item = Row<'a>>, output: &mut impl Write) -> io::Result<()> {
    let mut rows = rows.peekable();
    let wall_time = rows.peek().map_or(0.0, |(_, point)| seconds(point));
    let version = Event { wall_time, file_version: Some("brain.Event:2".into()), ..Event::default() };
    tfrecord::write(output, &version.encode_to_vec())?;
    rows.try_for_each(|(name, point)| {
        let value = Value { tag: name.into(), simple_value: Some(point.value as f32), ..Value::default() };
        let summary = Some(Summary { values: vec![value] });
        let event = Event { wall_time: seconds(point), step: point.step as i64, summary, ..Event::default() };
        tfrecord::write(output, &event.encode_to_vec())
    })
}

fn table<'a>(rows: impl Iterator<Item = Row<'a>>, delimiter: u8, output: &mut impl Write) -> io::Result<()> {
    let mut table = csv::WriterBuilder::new().delimiter(delimiter).from_writer(output);
    // The crate's own conversion would hide that the disk is full.
    let cause = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause,
        other => io::Error::other(format!("{other:?}")),
    };
    table.write_record(["step", "name", "value", "wall_time"]).map_err(cause)?;
    for (name, point) in rows {
        let name = if needs_guard(name) { format!("'{name}") } else { name.into() };
        let cells = [point.step.to_string(), name, format!("{:?}", point.value), format!("{:.3}", seconds(point))];
        table.write_record(cells).map_err(cause)?;
    }
    table.flush()
}

/// JSON has no NaN or infinity, so those go out as strings.
fn json_lines<'a>(mut rows: impl Iterator<Item = Row<'a>>, output: &mut impl Write) -> io::Result<()> {
    rows.try_for_each(|(name, point)| {
        let value: serde_json::Value = match point.value {
            f64::INFINITY => "Infinity".into(),
            f64::NEG_INFINITY => "-Infinity".into(),
            value if value.is_nan() => "NaN".into(),
            value => value.into(),
        };
        let (step, name, time) = (point.step, serde_json::Value::from(name), seconds(point));
        writeln!(output, r#"{{"step":{step},"name":{name},"value":{value},"wall_time":{time:.3}}}"#)
    })
}
