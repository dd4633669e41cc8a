//! Reads one array in NumPy's `.npy` format.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::fault;
use crate::error::IoContext;
use crate::tensor::decoder;
use crate::wait::check_interrupt;
use crate::{DType, Result};

/// NumPy's own default limit.
const MAX_HEADER_BYTES: u64 = 10_000;
/// A multiple of every element's size.
const PIECE_BYTES: usize = 1 << 20;
const RECORDS: &str = "it holds records with named fields; save each field as an array of its own";

/// An array whose header has been checked, and whose elements are still to be read.
pub(crate) struct Npy<'a, R> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The bytes in its elements.
    pub size: usize,
    big_endian: bool,
    pub column_major: bool,
    header_bytes: u64,
    reader: R,
    path: &'a Path,
}

impl<'a> Npy<'a, BufReader<File>> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = File::open(path).doing("open", path)?;
        let length = file.metadata().doing("read", path)?.len();
        Npy::new(BufReader::new(file), length, path)
    }

    /// Goes to an element, counted in the order of the file.
    pub fn seek(&mut self, element: usize) -> Result<()> {
        let offset = self.header_bytes + (element * self.dtype.size()) as u64;
        self.reader.seek(SeekFrom::Start(offset)).map(drop).doing("read", self.path)
    }
}

impl<'a, R: Read> Npy<'a, R> {
    /// Reads the header. `length` is how many bytes `reader` holds, and `path` names it in errors.
    pub fn new(mut reader: R, length: u64, path: &'a Path) -> Result<Self> {
        let refuse = |detail: String| fault(path, None, detail);
        let (header, header_bytes) = read_header(&mut reader).map_err(|cause| refuse(cause.to_string()))?;
        let npyz::DType::Plain(element) = header.dtype() else { return Err(refuse(RECORDS.into())) };
        let dtype = dtype_of(&element)
            .ok_or_else(|| refuse(format!("its type, {element}, is not supported; save it as numbers or booleans")))?;
        let shape: Vec<usize> = header.shape().iter().map(|&len| len as usize).collect();
        let held = length.saturating_sub(header_bytes);
        let size = dtype.bytes_for(&shape).ok_or_else(|| refuse("its shape is too large".into()))?;
        if size > held {
            return Err(refuse(format!("it is cut short: shape {shape:?} needs {size} bytes, and it holds {held}")));
        }
        let (big_endian, column_major) = (element.endianness() == Endianness::Big, header.order() == Order::Fortran);
        Ok(Npy { dtype, shape, size: size as usize, big_endian, column_major, header_bytes, reader, path })
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.size / self.dtype.size()
    }

    /// The next element, in the order of the file.
    pub fn number(&mut self) -> Result<f64> {
        let mut one = Vec::new();
        self.numbers(1, &mut one).map(|()| one[0])
    }

    /// Appends the next `count` elements, in the order of the file.
    pub fn numbers(&mut self, count: usize, numbers: &mut Vec<f64>) -> Result<()> {
        if matches!(self.dtype, DType::C64 | DType::C128) {
            return Err(fault(self.path, None, "it holds complex numbers; save their real parts or magnitudes"));
        }
        let mut bytes = vec![0; count * self.dtype.size()];
        self.read_little_endian(&mut bytes)?;
        numbers.extend(bytes.chunks_exact(self.dtype.size()).map(decoder(self.dtype)));
        Ok(())
    }

    /// Reads to the end, which is where zip and gzip compare their checksums.
    pub fn finish(mut self) -> Result<()> {
        io::copy(&mut self.reader, &mut io::sink()).map(drop).doing("read", self.path)
    }

    /// The elements, row-major and little-endian.
    pub fn read(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.size).doing("make room for", self.path)?;
        bytes.resize(self.size, 0);
        self.read_little_endian(&mut bytes)?;
        Ok(if self.needs_reordering() { row_major(&bytes, &self.shape, self.dtype.size()) } else { bytes })
    }

    /// Copies the elements, little-endian and in the order of the file. `target` names `out` in errors.
    pub fn copy_to(&mut self, out: &mut impl Write, target: &Path) -> Result<()> {
        let mut piece = vec![0; self.size.min(PIECE_BYTES)];
        for offset in (0..self.size).step_by(PIECE_BYTES) {
            check_interrupt()?;
            piece.truncate(self.size - offset);
            self.read_little_endian(&mut piece)?;
            out.write_all(&piece).doing("write in", target)?;
        }
        Ok(())
    }

    /// Where the elements start, if they are row-major and little-endian as they lie.
    pub fn start_in_place(&self) -> Option<u64> {
        (!self.big_endian && !self.needs_reordering()).then_some(self.header_bytes)
    }

    pub fn needs_reordering(&self) -> bool {
        self.column_major && self.shape.len() > 1 && self.size > 0
    }

    fn read_little_endian(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.reader.read_exact(bytes).doing("read", self.path)?;
        if self.big_endian {
            let parts = if matches!(self.dtype, DType::C64 | DType::C128) { 2 } else { 1 };
            bytes.chunks_exact_mut(self.dtype.size() / parts).for_each(<[u8]>::reverse);
        }
        Ok(())
    }
}

/// The header and its length. `npyz` allocates whatever length a header claims, so that is checked first.
fn read_header(reader: &mut impl Read) -> io::Result<(NpyHeader, u64)> {
    let mut bytes = Vec::new();
    reader.by_ref().take(12).read_to_end(&mut bytes)?;
    let length = match bytes.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, _, _]) => 10 + u64::from(u16::from_le_bytes([a, b])),
        Some(&[2 | 3, _, a, b, c, d]) => 12 + u64::from(u32::from_le_bytes([a, b, c, d])),
        _ => return Err(io::Error::other("it is not a .npy file of version 1, 2 or 3")),
    };
    if length > MAX_HEADER_BYTES {
        return Err(io::Error::other(format!("its header claims {length} bytes; the limit is {MAX_HEADER_BYTES}")));
    }
    reader.take(length.saturating_sub(12)).read_to_end(&mut bytes)?;
    // Only records nest, and deep nesting is very slow to parse.
    if bytes[10..].iter().filter(|byte| b"{[(".contains(byte)).count() > 4 {
        return Err(io::Error::other(RECORDS));
    }
    let header = NpyHeader::from_reader(&bytes[..])
        .map_err(|cause| io::Error::other(format!("its header is malformed: {}", cause.to_string().escape_debug())))?;
    Ok((header, length))
}

fn dtype_of(element: &npyz::TypeStr) -> Option<DType> {
    use DType::*;
    let family: &[DType] = match element.type_char() {
        TypeChar::Bool => &[Bool],
        TypeChar::Int => &[I8, I16, I32, I64],
        TypeChar::Uint => &[U8, U16, U32, U64],
        TypeChar::Float => &[F16, F32, F64],
        TypeChar::Complex => &[C64, C128],
        _ => &[],
    };
    family.iter().copied().find(|dtype| dtype.size() as u64 == element.size_field())
}

fn row_major(column_major: &[u8], shape: &[usize], width: usize) -> Vec<u8> {
    let mut rows = Vec::with_capacity(column_major.len());
    for index in 0..column_major.len() / width {
        rows.extend_from_slice(&column_major[column_major_index(index, shape) * width..][..width]);
    }
    rows
}

/// Where Fortran order puts the element that is at `index` in row-major order.
pub(crate) fn column_major_index(index: usize, shape: &[usize]) -> usize {
    shape.iter().rev().fold((0, index), |(place, rest), &len| (place * len + rest % len, rest / len)).0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(file: &[u8]) -> Result<Vec<u8>> {
        Npy::new(file, file.len() as u64, Path::new("a.npy"))?.read()
    }

    fn file(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
        let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
    }

    #[test]
    fn gives_row_major_little_endian_bytes() {
        assert_eq!(parse(&file("'|u1'", "True", "(2, 3)", &[1, 4, 2, 5, 3, 6])).unwrap(), [1, 2, 3, 4, 5, 6]);
        assert_eq!(parse(&file("'>f2'", "False", "()", &[1, 2])).unwrap(), [2, 1]);
        assert_eq!(parse(&file("'>c8'", "False", "(1,)", b"abcdefgh")).unwrap(), b"dcbahgfe");
        assert!(parse(&file("'<f4'", "True", "(0, 3)", &[])).unwrap().is_empty());
    }

    #[test]
    fn says_why_it_refuses() {
        for (file, cause) in [
            (file("'<f4'", "False", "(1000000000000,)", &[0; 4]), "cut short"),
            (file("'<f4'", "False", "(4294967296, 4294967296)", &[]), "too large"),
            (file("[('a', '<f4')]", "False", "()", &[0; 4]), "named fields"),
            (file("'<U1'", "False", "()", &[0; 4]), "not supported"),
            (b"\x93NUMPY\x02\0\xff\xff\xff\xff".to_vec(), "header claims"),
            (Vec::new(), "not a .npy"),
        ] {
            let error = parse(&file).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn reads_what_numpy_wrote() {
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/samples/numpy");
        if !samples.is_dir() {
            return eprintln!("skipped: no samples in {}", samples.display());
        }
        let read = |name| Npy::open(&samples.join(name))?.read();
        let expected: Vec<u8> = (0..24i64).flat_map(|index| (index / 4 + 1).to_le_bytes()).collect();
        assert_eq!(read("c-order.npy").unwrap(), expected);
        assert_eq!(read("f-order.npy").unwrap(), expected);
        assert_eq!(read("plain.npy").unwrap(), [1.0, 3.5, -6.0, 2.3].map(f64::to_le_bytes).concat());
        assert!(read("structured.npy").unwrap_err().to_string().contains("named fields"));
    }
}
