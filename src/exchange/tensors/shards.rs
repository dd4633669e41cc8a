//! Safetensors as Hugging Face lays them out: one file, or shards beside an index.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::copier::Copier;
use super::names::Named;
use super::safetensors::{self, MAX_HEADER_BYTES, Planned};
use super::stretch::Found;
use crate::Result;
use crate::error::IoContext;
use crate::exchange::files::atomic::{Closed, Draft, check_replaceable};
use crate::exchange::files::fault;
use crate::exchange::files::source::open_regular;

const INDEX_SUFFIX: &str = ".index.json";

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The file in a folder that `from_pretrained` would read.
pub(super) fn model_in(folder: &Path) -> Option<PathBuf> {
    ["model.safetensors", "model.safetensors.index.json"]
        .map(|name| folder.join(name))
        .into_iter()
        .find(|file| file.exists())
}

/// Reads a file, an index with its shards, or a model's folder.
pub(super) fn read(path: &Path) -> Result<Vec<Found>> {
    if path.is_dir() {
        let detail = "it has no model.safetensors and no model.safetensors.index.json; give the file itself";
        return read_file(&model_in(path).ok_or_else(|| fault(path, None, detail))?);
    }
    read_file(path)
}

fn read_file(path: &Path) -> Result<Vec<Found>> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return safetensors::read(path);
    }
    let refuse = |detail: String| fault(path, None, detail);
    let (file, length) = open_regular(path)?;
    if length > MAX_HEADER_BYTES {
        return Err(refuse(format!("it has {length} bytes; the limit for an index is {MAX_HEADER_BYTES}")));
    }
    let mut text = Vec::new();
    encoding_rs_io::DecodeReaderBytes::new(file).read_to_end(&mut text).doing("read", path)?;
    let Index { weight_map } = serde_json::from_slice(&text)
        .map_err(|cause| refuse(format!("it is not an index of shards: {}", cause.to_string().escape_debug())))?;
    let mut found = Vec::new();
    for shard in BTreeSet::from_iter(weight_map.values()) {
        // Links are followed, since Hugging Face's cache is made of them.
        if !Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(refuse(format!("it names the shard {shard:?}, outside its folder; put the shards beside it")));
        }
        found.extend(safetensors::read(&path.with_file_name(shard))?);
    }
    let held: HashSet<_> = found.iter().map(|tensor| &tensor.name).collect();
    match weight_map.iter().find(|(name, _)| !held.contains(name)) {
        Some((name, shard)) => Err(refuse(format!("it lists the tensor {name:?}, which {shard:?} does not have"))),
        None => Ok(found),
    }
}

/// Returns the files. What fits in one shard becomes the one file `path`, unless that names an index.
pub(super) fn write(
    path: &Path,
    tensors: &[Named<'_>],
    max_bytes: Option<u64>,
    copier: &mut Copier<'_>,
) -> Result<Vec<PathBuf>> {
    let shards = split(tensors, max_bytes.unwrap_or(u64::MAX));
    let plans = shards.iter().map(|shard| Planned::new(shard)).collect::<Result<Vec<_>>>()?;
    let mut draft_of = |plan: &Planned<'_>, path: PathBuf| {
        let mut draft = Draft::new(path)?;
        plan.write(&mut draft.out, &draft.path, copier)?;
        draft.sync().map(|()| draft)
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let whole = without(&name, INDEX_SUFFIX);
    if let ([plan], None) = (&plans[..], whole) {
        return draft_of(plan, path.into())?.publish().map(|()| vec![path.into()]);
    }
    check_replaceable(path)?;

    let names_index = whole.is_some();
    let whole = whole.unwrap_or(&name);
    let stem = without(whole, ".safetensors").unwrap_or(whole);
    if names_index && path.with_file_name(whole).exists() {
        return Err(fault(path, None, format!("{whole} is beside it and would be loaded instead; remove that first")));
    }
    let mut index =
        Draft::new(if names_index { path.into() } else { path.with_file_name(format!("{whole}{INDEX_SUFFIX}")) })?;
    let (mut drafts, mut weight_map) = (Vec::new(), BTreeMap::new());
    for (number, (plan, shard)) in (1..).zip(plans.iter().zip(&shards)) {
        let file = format!("{stem}-{number:05}-of-{:05}.safetensors", shards.len());
        drafts.push(draft_of(plan, path.with_file_name(&file))?.close());
        weight_map.extend(shard.iter().map(|(name, _)| (name, file.clone())));
    }
    let total: u64 = tensors.iter().map(|(_, tensor)| tensor.size()).sum();
    let document = serde_json::json!({"metadata": {"total_size": total}, "weight_map": weight_map});
    writeln!(index.out, "{document:#}").doing("write", &index.path)?;
    index.sync()?;

    // An earlier index must never name a mix of old and new shards.
    remove(&index.path)?;
    let files = drafts.iter().map(|draft| draft.path.clone()).chain([index.path.clone()]).collect();
    drafts.into_iter().try_for_each(Closed::publish)?;
    index.publish()?;
    // Loaders prefer the single file, which this export replaces.
    if names_index { Ok(files) } else { remove(path).map(|()| files) }
}

fn split<'a>(tensors: &'a [Named<'a>], max_bytes: u64) -> Vec<&'a [Named<'a>]> {
    let (mut shards, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (at, (_, tensor)) in tensors.iter().enumerate() {
        if at > start && bytes + tensor.size() > max_bytes {
            shards.push(&tensors[start..at]);
            (start, bytes) = (at, 0);
        }
        bytes += tensor.size();
    }
    shards.push(&tensors[start..]);
    shards
}

fn without<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    name.to_ascii_lowercase().ends_with(suffix).then(|| &name[..name.len() - suffix.len()])
}

fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.doing("remove", path),
    }
}
