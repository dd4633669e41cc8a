//! The rows of data sets, their pages and their placement.

use crate::Result;
use crate::format::codec::Record;
use crate::format::records::{self, Placement};
use crate::format::tables::{DATASETS, PAGES, TOPOLOGY};
use crate::store::{Batch, View};

// The first part of a key in the topology.
const UNIVERSE: u8 = 0;
const AFFINITIES: u8 = 1;
const IMPORTER: u8 = 2;

impl View<'_> {
    pub fn dataset(self, name: &str) -> Result<Option<records::Dataset>> {
        Ok(self.get(DATASETS, &name.to_owned())?.map(|record| record.owned()))
    }

    pub fn dataset_names(self) -> Result<Vec<String>> {
        self.keys(DATASETS)
    }

    /// A data set's pages, with their numbers.
    pub fn pages(self, dataset: u64) -> impl Iterator<Item = Result<(u64, Record<records::Page>)>> {
        self.range(PAGES, (dataset, 0)..=(dataset, u64::MAX)).map(|row| row.map(|((_, number), page)| (number, page)))
    }

    /// Each row of the topology, with the data set and the shard that it is about.
    pub fn placements(self) -> Result<Vec<(String, u32, Placement)>> {
        Ok(self.all(TOPOLOGY)?.into_iter().map(|((_, dataset, shard), row)| (dataset, shard, row)).collect())
    }

    /// The computer that wrote a data set.
    pub fn importer(self, dataset: &str) -> Result<Option<String>> {
        let row = self.get(TOPOLOGY, &(IMPORTER, dataset.into(), 0))?;
        Ok(if let Some(Placement::Importer(host)) = row.map(|row| row.owned()) { Some(host) } else { None })
    }
}

impl Batch {
    pub fn put_dataset(&mut self, name: &str, record: &records::Dataset) {
        self.put(DATASETS, &name.to_owned(), record);
    }

    pub fn put_page(&mut self, dataset: u64, number: u64, record: &records::Page) {
        self.put(PAGES, &(dataset, number), record);
    }

    pub fn put_placement(&mut self, dataset: &str, shard: u32, row: &Placement) {
        let kind = match row {
            Placement::Universe { .. } => UNIVERSE,
            Placement::Affinities(_) => AFFINITIES,
            Placement::Importer(_) => IMPORTER,
        };
        self.put(TOPOLOGY, &(kind, dataset.into(), shard), row);
    }

    pub fn remove_affinities(&mut self, dataset: String, shard: u32) {
        self.remove(TOPOLOGY, &(AFFINITIES, dataset, shard));
    }
}
