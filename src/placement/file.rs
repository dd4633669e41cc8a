//! Reads a topology from a TOML file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use super::affinity::demands;
use super::{Affinity, Level, Topology, Universe};
use crate::error::IoContext;
use crate::{Error, Result};

const MAX_BYTES: u64 = 4 << 20;

type Name = Spanned<String>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    ranks: Vec<Name>,
    thresholds: BTreeMap<String, Spanned<f64>>,
    resource: Vec<ResourceTable>,
    folder: Vec<FolderTable>,
    affinity: Vec<AffinityTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceTable {
    name: Name,
    level: Name,
    parent: Option<Name>,
    #[serde(default)]
    locality: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FolderTable {
    path: PathBuf,
    on: Spanned<Vec<Name>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AffinityTable {
    dataset: Name,
    shards: Option<Vec<Spanned<u32>>>,
    on: Spanned<Vec<Name>>,
    #[serde(default)]
    hard: bool,
    weight: Option<u64>,
}

/// The file's text, for placing errors in it.
struct Source<'a> {
    path: &'a Path,
    bytes: Vec<u8>,
}

impl Source<'_> {
    fn error(&self, offset: Option<usize>, detail: impl Display) -> Error {
        let line = offset.map(|offset| 1 + self.bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count());
        Error::Input { path: self.path.into(), line: line.map(|line| line as u64), detail: detail.to_string() }
    }

    fn at<T>(&self, item: &Spanned<T>, detail: impl Display) -> Error {
        self.error(Some(item.span().start), detail)
    }

    fn parse(&self) -> Result<Document> {
        if self.bytes.len() as u64 > MAX_BYTES {
            return Err(self.error(None, "a topology file may have at most 4 MiB"));
        }
        let not_text = |error: std::str::Utf8Error| self.error(Some(error.valid_up_to()), "save this file as UTF-8");
        toml::from_str(str::from_utf8(&self.bytes).map_err(not_text)?)
            .map_err(|error| self.error(error.span().map(|span| span.start), error.message()))
    }

    fn universe(&self, tables: &[ResourceTable]) -> Result<Universe> {
        let level = |table: &ResourceTable| table.level.get_ref().parse().map_err(|it| self.at(&table.level, it));
        let mut tables = tables.iter().map(|it| Ok((level(it)?, it))).collect::<Result<Vec<(Level, _)>>>()?;
        // Parents go first, wherever the file has them.
        tables.sort_by_key(|&(level, _)| Reverse(level));
        let mut universe = Universe::new();
        for (level, table) in &tables {
            let parent = table.parent.as_ref().map(|parent| parent.get_ref().as_str());
            if let Some(parent) = table.parent.as_ref().filter(|parent| universe.find(parent.get_ref()).is_none()) {
                let detail = format!("there is no resource {} above the level {level}", parent.get_ref());
                return Err(self.at(parent, detail));
            }
            universe
                .add(table.name.get_ref(), *level, &table.locality, parent)
                .map_err(|it| self.at(&table.name, it))?;
        }
        Ok(universe)
    }

    fn names(&self, universe: &Universe, names: &[Name]) -> Result<Vec<String>> {
        let known = |name: &Name| Ok(universe.known(name.get_ref()).map_err(|it| self.at(name, it))?.name.clone());
        names.iter().map(known).collect()
    }

    fn alternatives(&self, universe: &Universe, on: &Spanned<Vec<Name>>) -> Result<Vec<String>> {
        if on.get_ref().is_empty() {
            return Err(self.at(on, "`on` needs at least one resource"));
        }
        self.names(universe, on.get_ref())
    }

    fn add_affinity(&self, topology: &mut Topology, table: &AffinityTable, shards: usize) -> Result<()> {
        let (universe, dataset) = (&topology.universe, table.dataset.get_ref());
        let on = self.alternatives(universe, &table.on)?;
        let affinity = match (table.hard, table.weight) {
            (true, _) => Affinity::hard(on),
            (false, Some(weight)) => Affinity::soft(weight, on),
            (false, None) => return Err(self.at(&table.on, "give this affinity a `weight`, or `hard = true`")),
        };
        if let Some(past) = table.shards.iter().flatten().find(|shard| *shard.get_ref() as usize >= shards) {
            let detail = format!("data set {dataset} has shards 0 to {}, and no shard {}", shards - 1, past.get_ref());
            return Err(self.at(past, detail));
        }
        let is_meant = |shard: &u32| table.shards.as_ref().is_none_or(|it| it.iter().any(|it| it.get_ref() == shard));
        for shard in (0..shards as u32).filter(is_meant) {
            let all = topology.affinities.entry((dataset.clone(), shard)).or_default();
            all.push(affinity.clone());
            if affinity.hard && universe.intersect(all)?.is_some_and(|allowed| allowed.is_empty()) {
                let detail = format!("no resource meets {}, for shard {shard} of data set {dataset}", demands(all));
                return Err(self.at(&table.on, detail));
            }
        }
        Ok(())
    }
}

impl Topology {
    /// Reads the file for the run in the folder `run`, where `shards` counts a data set's shards.
    pub(crate) fn read(path: &Path, run: &Path, shards: impl Fn(&str) -> Result<usize>) -> Result<Self> {
        let mut source = Source { path, bytes: Vec::new() };
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut source.bytes))
            .doing("read", path)?;
        let document = source.parse()?;
        let mut topology = Topology { universe: source.universe(&document.resource)?, ..Topology::default() };
        topology.ranks = source.names(&topology.universe, &document.ranks)?;
        if topology.ranks.is_empty() && topology.universe.at(Level::Computer).next().is_none() {
            return Err(source.error(None, "ranks have nowhere to run; add a [[resource]] with level = \"computer\""));
        }
        for (level, share) in &document.thresholds {
            let set = level.parse().and_then(|level| topology.thresholds.set(level, *share.get_ref()));
            set.map_err(|error| source.at(share, error))?;
        }
        for table in &document.folder {
            let on = source.alternatives(&topology.universe, &table.on)?;
            let folder = std::path::absolute(path.with_file_name("").join(&table.path)).doing("resolve", path)?;
            // A shard's folder may have been given by either spelling.
            let real = folder.canonicalize().ok().filter(|real| *real != folder);
            topology.folders.extend(real.into_iter().chain([folder]).map(|folder| (folder, on.clone())));
        }
        topology.run_on = topology.holders(&run.canonicalize().doing("resolve", run)?).to_vec();
        for table in &document.affinity {
            let count = shards(table.dataset.get_ref()).map_err(|error| match error {
                Error::Unknown { .. } => source.at(&table.dataset, error),
                other => other,
            })?;
            source.add_affinity(&mut topology, table, count)?;
        }
        Ok(topology)
    }
}
