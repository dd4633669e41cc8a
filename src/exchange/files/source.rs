//! Opens the files of an import.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::blocks::Blocks;
use super::fault;
use crate::Result;
use crate::error::IoContext;
use crate::exchange::progress::Progress;

pub(crate) const BUFFER_BYTES: usize = 256 << 10;

pub(crate) type Input<'a> = Box<dyn Read + 'a>;

/// The path without a final `.gz`.
pub(crate) fn unzipped(path: &Path) -> PathBuf {
    let zipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    if zipped { path.with_extension("") } else { path.into() }
}

/// The extension in lower case, before any `.gz`.
pub(crate) fn extension(path: &Path) -> String {
    unzipped(path).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The file and its length. Its type is checked first, because opening a pipe can wait for ever.
pub(crate) fn open_regular(path: &Path) -> Result<(File, u64)> {
    let metadata = path.metadata().doing("open", path)?;
    if !metadata.is_file() {
        return Err(fault(path, None, "it is not a regular file; save its contents in one first"));
    }
    Ok((File::open(path).doing("open", path)?, metadata.len()))
}

/// The file's bytes, and whether they come through gzip.
pub(crate) fn open<'a>(path: &Path, progress: Progress<'a>) -> Result<(Input<'a>, bool)> {
    let file = File::open(path).doing("open", path)?;
    let total = file.metadata().doing("read", path)?.len();
    let mut input = BufReader::with_capacity(BUFFER_BYTES, Counted { file, done: 0, total, progress });
    Ok(match input.fill_buf().doing("read", path)?.starts_with(b"\x1f\x8b") {
        true => (Box::new(Gzip(MultiGzDecoder::new(input))), true),
        false => (Box::new(input), false),
    })
}

/// The file's lines. UTF-16 is known by its byte order mark.
pub(crate) fn text<'a>(path: &'a Path, progress: Progress<'a>) -> Result<Blocks<'a, Input<'a>>> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(open(path, progress)?.0);
    Ok(Blocks::new(Box::new(decoded), path))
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
        self.progress.tell(self.done, self.total);
        Ok(read)
    }
}
