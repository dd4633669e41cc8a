//! Opens the files of an import, and knows them by their content.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use twox_hash::{XxHash3_64, XxHash3_128};

use super::blocks::Blocks;
use crate::error::IoContext;
use crate::storage::records::Hash;
use crate::storage::wait::check_interrupt;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 256 << 10;

/// Is told how much is done, of how much.
pub(super) type Progress<'a> = &'a dyn Fn(u64, u64);

pub(super) type Input<'a> = Box<dyn Read + 'a>;

pub(super) fn fault(path: &Path, line: Option<u64>, detail: impl Into<String>) -> Error {
    Error::Input { path: path.into(), line, detail: detail.into() }
}

/// The path without a final `.gz`.
pub(super) fn unzipped(path: &Path) -> PathBuf {
    let zipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    if zipped { path.with_extension("") } else { path.into() }
}

/// The file's bytes, and whether they come through gzip.
pub(super) fn open<'a>(path: &Path, progress: Progress<'a>) -> Result<(Input<'a>, bool)> {
    let file = File::open(path).doing("open", path)?;
    let total = file.metadata().doing("read", path)?.len();
    let mut input = BufReader::with_capacity(BUFFER_BYTES, Counted { file, done: 0, total, progress });
    Ok(match input.fill_buf().doing("read", path)?.starts_with(b"\x1f\x8b") {
        true => (Box::new(Gzip(MultiGzDecoder::new(input))), true),
        false => (Box::new(input), false),
    })
}

/// The file's lines. UTF-16 is known by its byte order mark.
pub(super) fn text<'a>(path: &'a Path, progress: Progress<'a>) -> Result<Blocks<'a, Input<'a>>> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(open(path, progress)?.0);
    Ok(Blocks::new(Box::new(decoded), path))
}

/// A hash of some files and options.
pub(super) struct Identity {
    pub hash: Hash,
    stamps: Vec<(PathBuf, Stamp)>,
}

type Stamp = (u64, Option<SystemTime>);

fn stamp(path: &Path) -> Result<Stamp> {
    path.metadata().map(|metadata| (metadata.len(), metadata.modified().ok())).doing("read", path)
}

impl Identity {
    /// `None` if one of the files is a pipe, which can be read only once.
    pub fn of(options: &str, files: &[Option<&Path>]) -> Result<Option<Self>> {
        if !files.iter().flatten().all(|path| path.is_file()) {
            return Ok(None);
        }
        let (mut hasher, mut stamps) = (XxHash3_128::new(), Vec::new());
        hasher.write(&XxHash3_64::oneshot(options.as_bytes()).to_le_bytes());
        for file in files {
            hasher.write(&[u8::from(file.is_some())]);
            let Some(path) = *file else { continue };
            let stamp = stamp(path)?;
            hasher.write(&stamp.0.to_le_bytes());
            stamps.push((path.into(), stamp));
            let mut input = BufReader::with_capacity(BUFFER_BYTES, File::open(path).doing("open", path)?);
            while let bytes @ [_, ..] = input.fill_buf().doing("read", path)? {
                check_interrupt()?;
                hasher.write(bytes);
                let read = bytes.len();
                input.consume(read);
            }
        }
        Ok(Some(Identity { hash: hasher.finish_128().to_le_bytes(), stamps }))
    }

    /// Fails if a file was written since it was hashed, as the hash would then stand for other rows.
    pub fn check(&self) -> Result<()> {
        self.stamps.iter().try_for_each(|(path, before)| match stamp(path)? == *before {
            true => Ok(()),
            false => Err(fault(path, None, "it changed while it was being read; import it once it is complete")),
        })
    }
}

struct Gzip<R>(MultiGzDecoder<R>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| match cause.raw_os_error() {
            Some(_) => cause,
            None => io::Error::other(format!("its gzip data is damaged or cut short ({cause})")),
        })
    }
}

struct Counted<'a> {
    file: File,
    done: u64,
    total: u64,
    progress: Progress<'a>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.done += read as u64;
        (self.progress)(self.done, self.total);
        Ok(read)
    }
}
