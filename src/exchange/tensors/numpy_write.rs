//! Writes `.npy` and `.npz` files.

use std::io::{BufWriter, Write};
use std::path::Path;

use npyz::WriterBuilder;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::copier::Copier;
use super::names::Named;
use crate::error::IoContext;
use crate::exchange::files::atomic::write_atomically;
use crate::{DType, Error, Result};

/// A zip file counts the bytes of a member's name in 16 bits.
const MAX_NAME_BYTES: usize = u16::MAX as usize - ".npy".len();

pub(super) fn npy(path: &Path, tensors: &[Named<'_>], copier: &mut Copier<'_>) -> Result<()> {
    let [named] = tensors else {
        let count = tensors.len();
        return Err(Error::Invalid(format!(
            "a .npy file holds one tensor, and there are {count}; give one tensor's name as the key, or export to .npz"
        )));
    };
    let header = header(named, path)?;
    write_atomically(path, |file| {
        file.write_all(&header).doing("write", path)?;
        copier.copy(named.1, file)
    })
}

pub(super) fn npz(path: &Path, tensors: &[Named<'_>], copier: &mut Copier<'_>) -> Result<()> {
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !is_safe_member(name)) {
        return Err(Error::Invalid(format!("{name:?} is not a safe name inside a .npz file; export to .safetensors")));
    }
    let headers = tensors.iter().map(|named| header(named, path)).collect::<Result<Vec<_>>>()?;
    write_atomically(path, |file| {
        let mut archive = ZipWriter::new(BufWriter::new(file));
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        for ((name, tensor), header) in tensors.iter().zip(&headers) {
            archive.start_file(format!("{name}.npy"), options).doing("write", path)?;
            archive.write_all(header).doing("write", path)?;
            copier.copy(tensor, &mut archive)?;
        }
        archive.finish().doing("write", path)?.flush().doing("write", path)
    })
}

/// Whether the name reads back unchanged, and stays in the folder of someone who unzips the file.
fn is_safe_member(name: &str) -> bool {
    let leaves = name.starts_with(['/', '\\']) || name.split(['/', '\\']).any(|part| part == "..");
    !leaves && !name.contains('\0') && name.len() <= MAX_NAME_BYTES
}

fn header((name, tensor): &Named<'_>, path: &Path) -> Result<Vec<u8>> {
    use DType::*;
    let dtype = tensor.dtype();
    let kind = match dtype {
        Bool => 'b',
        U8 | U16 | U32 | U64 => 'u',
        I8 | I16 | I32 | I64 => 'i',
        F16 | F32 | F64 => 'f',
        C64 | C128 => 'c',
        _ => return Err(Error::Invalid(format!("NumPy has no {dtype}, the type of {name:?}; export to .safetensors"))),
    };
    let descr = format!("{}{kind}{}", if dtype.size() == 1 { '|' } else { '<' }, dtype.size());
    let element = descr.parse().map_err(|cause| Error::Invalid(format!("NumPy has no type {descr}: {cause}")))?;
    let shape: Vec<u64> = tensor.shape().iter().map(|&len| len as u64).collect();
    let options = npyz::WriteOptions::new_header_only().dtype(npyz::DType::Plain(element)).shape(&shape);
    options.writer(Vec::new()).write_header_only().doing("write", path)
}
