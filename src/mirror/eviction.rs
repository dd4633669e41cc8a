//! Frees the disk of what the mirror holds.

use std::collections::{HashMap, HashSet};

use super::inventory::Inventory;
use super::uploader::Settings;
use crate::Result;
use crate::format::records::PackContent;
use crate::store::{RunDir, Store};

/// Removes the fetched copies of packs that have gone, and with `keep_local` the mirrored tensors of older checkpoints.
pub(super) fn evict(store: &Store, inventory: &Inventory, settings: &Settings) -> Result<()> {
    let (dir, keep_local) = (store.db.dir(), settings.keep_local);
    let hosts = settings.hosts.as_ref().filter(|_| keep_local.is_some());
    let (own, cached) = (keep_local.map_or(Vec::new(), |_| dir.pack_ids()), dir.pack_ids_in(RunDir::CACHE));
    if own.is_empty() && cached.is_empty() && hosts.is_none() {
        return Ok(());
    }
    let (packs, recent): (HashMap<_, _>, Option<HashSet<_>>) = store.db.read(|view| {
        let newest =
            |count| view.tensor_packs(view.checkpoints(None)?.iter().rev().take(count as usize).map(|it| it.key()));
        Ok((view.packs()?.into_iter().collect(), keep_local.map(newest).transpose()?))
    })?;
    let is_spare = |id: &u64| {
        let is_mirrored = |len| inventory.missing((*id, len)).next().is_none();
        recent.as_ref().is_some_and(|recent| !recent.contains(id))
            && packs.get(id).is_some_and(|pack| pack.content == PackContent::Tensors && is_mirrored(pack.len))
    };
    hosts.iter().for_each(|hosts| hosts.remove(|id| is_spare(&id)));
    let cached = cached.into_iter().filter(|id| !packs.contains_key(id) || is_spare(id)).map(|id| dir.cached_pack(id));
    // Retention may be removing the same file.
    cached.chain(own.into_iter().filter(is_spare).map(|id| dir.pack(id))).for_each(|path| drop(dir.fs.remove(&path)));
    Ok(())
}
