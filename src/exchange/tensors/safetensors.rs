//! One safetensors file. The crate reads and writes the header, and the data is streamed past it.

use std::cmp::Reverse;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::copier::Copier;
use super::names::Named;
use super::stretch::{Found, Stretch};
use crate::error::IoContext;
use crate::exchange::files::fault;
use crate::exchange::files::source::open_regular;
use crate::{DType, Error, Result};

/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;

const TYPES: [(DType, Dtype); 19] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E4M3Fnuz, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E5M2Fnuz, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0, Dtype::F8_E8M0),
];

pub(super) fn read(path: &Path) -> Result<Vec<Found>> {
    let refuse = |detail: String| fault(path, None, detail);
    let (file, length) = open_regular(path)?;
    let mut prefix = [0; 8];
    if length >= 8 {
        (&file).read_exact(&mut prefix).doing("read", path)?;
    }
    if &prefix == b"version " {
        return Err(refuse("it is a Git LFS pointer; fetch the file with `git lfs pull`".into()));
    }
    let header_bytes = u64::from_le_bytes(prefix);
    if header_bytes > MAX_HEADER_BYTES || header_bytes + 8 > length {
        return Err(refuse("it is not a safetensors file, or is cut short within its header".into()));
    }
    let mut header = vec![0; header_bytes as usize];
    (&file).read_exact(&mut header).doing("read", path)?;
    let header: Metadata = serde_json::from_slice(&header)
        .map_err(|cause| refuse(format!("its header is malformed: {}", cause.to_string().escape_debug())))?;
    let (needed, held) = (header.data_len() as u64, length - 8 - header_bytes);
    if needed != held {
        let fault = if held < needed { "is cut short" } else { "has bytes past its end" };
        return Err(refuse(format!("it {fault}: its tensors take {needed} bytes, and it holds {held}")));
    }

    let torch = header.metadata().as_ref().and_then(|notes| notes.get("format")).is_some_and(|format| format == "pt");
    let mut tensors = Vec::from_iter(header.tensors());
    tensors.sort_by(|(a, a_info), (b, b_info)| (a_info.data_offsets, a).cmp(&(b_info.data_offsets, b)));
    let file = Arc::new(file);
    let found = tensors.into_iter().map(|(name, TensorInfo { dtype, shape, data_offsets: (start, end) })| {
        let Some(&(dtype, _)) = TYPES.iter().find(|(_, theirs)| theirs == dtype) else {
            return Err(refuse(format!("tensor {name:?} is of type {dtype}, which is not supported; save it as U8")));
        };
        let (start, size) = (8 + header_bytes + *start as u64, (end - start) as u64);
        let source = Box::new(Stretch { file: file.clone(), path: path.into(), start, size });
        Ok(Found { name, dtype, shape: shape.clone(), torch, source })
    });
    found.collect()
}

/// A file that is known to be possible, and is still to be written.
pub(super) struct Planned<'a> {
    header: Vec<u8>,
    tensors: Vec<&'a Named<'a>>,
}

impl<'a> Planned<'a> {
    pub fn new(tensors: &'a [Named<'a>]) -> Result<Self> {
        let mut tensors = Vec::from_iter(tensors);
        // With the widest types first, every tensor is aligned for readers that map the file.
        tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
        let (mut infos, mut end) = (Vec::new(), 0);
        for (name, tensor) in &tensors {
            let found = TYPES.iter().find(|(ours, _)| *ours == tensor.dtype()).filter(|_| name != "__metadata__");
            let &(_, dtype) = found.ok_or_else(|| {
                let ours = tensor.dtype();
                Error::Invalid(format!("safetensors cannot hold {name:?}, a {ours} tensor; leave it out, or try .npz"))
            })?;
            let start = end;
            end += tensor.size() as usize;
            infos.push((name.clone(), TensorInfo { dtype, shape: tensor.shape().into(), data_offsets: (start, end) }));
        }
        let refuse = |cause: String| Error::Invalid(format!("cannot make a safetensors header: {cause}"));
        let notes = [("format".into(), "pt".into())].into();
        let header = Metadata::new(Some(notes), infos).map_err(|cause| refuse(cause.to_string()))?;
        let mut header = serde_json::to_vec(&header).map_err(|cause| refuse(cause.to_string()))?;
        header.resize(header.len().next_multiple_of(8), b' ');
        if header.len() as u64 > MAX_HEADER_BYTES {
            return Err(refuse(format!("it would pass {MAX_HEADER_BYTES} bytes; export in smaller shards")));
        }
        Ok(Planned { header, tensors })
    }

    pub fn write(&self, out: &mut impl Write, path: &Path, copier: &mut Copier<'_>) -> Result<()> {
        out.write_all(&[&self.header.len().to_le_bytes()[..], &self.header].concat()).doing("write", path)?;
        self.tensors.iter().try_for_each(|(_, tensor)| copier.copy(tensor, out))
    }
}
