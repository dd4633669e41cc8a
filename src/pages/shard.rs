//! A shard's thread: it encodes pages and appends them to the shard's pack.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Sender, unbounded};
use rkyv::util::AlignedVec;

use super::pool::Returns;
use super::{Page, PageFormat};
use crate::error::IoContext;
use crate::format::codec::{self, hash};
use crate::format::records::{self, Checked, Extent, Hash, PackContent};
use crate::store::{Batch, PackWriter, Store};
use crate::{Error, Result};

/// Records beyond this go ahead in entries of their own, unseen until the data set's record follows.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// A closed page, with its number and the rows at which groups start in it.
pub(super) type Job = (u64, Page, Vec<u64>);

/// A shard's records, and the hash of each of its pages' content.
pub(super) type Written = (Batch, Vec<(u64, Hash)>);

pub(super) struct Shard {
    jobs: Sender<Job>,
    thread: JoinHandle<Result<Written>>,
}

impl Shard {
    pub fn start(
        store: &Arc<Store>,
        dataset: u64,
        format: PageFormat,
        dir: Option<&Path>,
        returns: Returns,
    ) -> Result<Self> {
        let dir = dir.map(crate::store::local_path).transpose()?;
        dir.iter().try_for_each(|dir| store.db.dir().create_dirs(dir))?;
        let (jobs, queue) = unbounded::<Job>();
        let mut sink = Sink {
            store: store.clone(),
            dataset,
            format,
            dir,
            pack: None,
            buffer: AlignedVec::new(),
            batch: Batch::default(),
        };
        let work = move || {
            let mut hashes = Vec::new();
            for (number, mut page, group_starts) in queue {
                let written = sink.write(number, &mut page, group_starts);
                let _ = returns.send(written.clone().map(|_| page));
                hashes.push((number, written?));
            }
            Ok((sink.finish()?, hashes))
        };
        let thread = std::thread::Builder::new().name("lastgood-shard".into()).spawn(work);
        Ok(Shard { jobs, thread: thread.doing("start a thread for", store.db.root())? })
    }

    /// A failed shard takes no more pages; its error comes through the pool or from [`Shard::join`].
    pub fn send(&self, job: Job) {
        let _ = self.jobs.send(job);
    }

    /// Lets all shards finish at once, and waits for them.
    pub fn join(shards: Vec<Shard>, run: &Path) -> Result<Vec<Written>> {
        let threads: Vec<_> = shards.into_iter().map(|shard| shard.thread).collect();
        let panicked = |panic| Err(Error::panicked(run, panic));
        let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap_or_else(panicked)).collect();
        outcomes.into_iter().collect()
    }
}

struct Sink {
    store: Arc<Store>,
    dataset: u64,
    format: PageFormat,
    /// The folder for its pack, if not the run's.
    dir: Option<PathBuf>,
    pack: Option<PackWriter>,
    buffer: AlignedVec,
    batch: Batch,
}

impl Sink {
    /// Returns a hash of the page's content that does not depend on the format.
    fn write(&mut self, number: u64, page: &mut Page, group_starts: Vec<u64>) -> Result<Hash> {
        let encoded = self.format.encode(number, page, std::mem::take(&mut self.buffer))?;
        let matrix = self.place(&encoded)?;
        self.buffer = encoded;
        let info = std::mem::take(&mut page.info).into_record(group_starts);
        // The arrays and not their archive, whose bytes rkyv does not promise to repeat.
        let content = [
            hash(bytemuck::cast_slice(&page.offsets)),
            hash(bytemuck::cast_slice(&page.entries)),
            hash(bytemuck::cast_slice(&info.labels)),
            hash(bytemuck::cast_slice(&info.label_ends)),
            hash(bytemuck::cast_slice(&info.weights)),
            hash(bytemuck::cast_slice(&info.base_margins)),
            hash(bytemuck::cast_slice(&info.qids)),
            hash(bytemuck::cast_slice(&info.group_starts)),
        ];
        let info = self.place(&codec::encode(&info))?;

        let (rows, entries) = (page.view().rows() as u64, page.entries.len() as u64);
        self.batch.put_page(
            self.dataset,
            number,
            &records::Page { base_row: page.base_row, rows, entries, matrix, info },
        );
        if self.batch.bytes() >= MAX_BATCH_BYTES {
            self.store.db.write(std::mem::take(&mut self.batch))?;
        }
        Ok(hash(content.as_flattened()))
    }

    fn place(&mut self, bytes: &[u8]) -> Result<Checked> {
        let extent = match &mut self.pack {
            _ if bytes.len() <= self.store.blobs.options().inline_limit => Extent::Inline(bytes.to_vec()),
            Some(pack) => pack.append(bytes)?,
            none => {
                let pack = match &self.dir {
                    Some(dir) => PackWriter::create_in(self.store.db.dir(), dir, PackContent::Pages),
                    None => PackWriter::create(self.store.db.dir(), PackContent::Pages),
                };
                none.insert(pack?).append(bytes)?
            }
        };
        Ok(Checked { extent, hash: hash(bytes) })
    }

    fn finish(mut self) -> Result<Batch> {
        if let Some(pack) = self.pack {
            pack.sync()?;
            self.batch.add_pack(pack);
        }
        Ok(self.batch)
    }
}
