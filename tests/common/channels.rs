//! Several ranks as threads, with channels between them that count what they carry.

#![allow(dead_code, reason = "the tests and a benchmark each use a part")]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::{Error, Options, Result, Transport};

type Link = (Sender<Vec<u8>>, Receiver<Vec<u8>>);

/// Rank 0 has a link to each other rank, and they have one to it.
struct Channels {
    rank: u32,
    size: u32,
    links: Vec<Link>,
    /// The bytes that this rank has sent and received.
    moved: Arc<AtomicU64>,
    background: Option<Arc<dyn Transport>>,
}

impl Channels {
    fn between(size: u32) -> Vec<Self> {
        let alone = |rank| Channels { rank, size, links: Vec::new(), moved: Arc::default(), background: None };
        let mut ranks = Vec::from_iter((0..size).map(alone));
        for rank in 1..size as usize {
            let ((up, from_below), (down, from_above)) = (unbounded(), unbounded());
            ranks[0].links.push((down, from_below));
            ranks[rank].links.push((up, from_above));
        }
        ranks
    }

    fn send(&self, messages: impl Iterator<Item = Vec<u8>>) {
        for ((to, _), message) in self.links.iter().zip(messages) {
            self.moved.fetch_add(message.len() as u64, Relaxed);
            drop(to.send(message));
        }
    }

    fn receive(&self, timeout: Duration) -> Result<Vec<Vec<u8>>> {
        let peers = (u32::from(self.rank == 0)..).zip(&self.links);
        let messages = peers.map(|(rank, (_, from))| {
            let message = from.recv_timeout(timeout).map_err(|_| Error::lost_rank(rank, "it is gone"))?;
            self.moved.fetch_add(message.len() as u64, Relaxed);
            Ok(message)
        });
        messages.collect()
    }
}

impl Transport for Channels {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn world_size(&self) -> u32 {
        self.size
    }

    fn gather(&self, message: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        if self.rank == 0 {
            return Ok([message.to_vec()].into_iter().chain(self.receive(timeout)?).collect());
        }
        self.send([message.to_vec()].into_iter());
        Ok(Vec::new())
    }

    fn broadcast(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.scatter(vec![message.to_vec(); if self.rank == 0 { self.size as usize } else { 0 }], timeout)
    }

    fn scatter(&self, messages: Vec<Vec<u8>>, timeout: Duration) -> Result<Vec<u8>> {
        let mut messages = messages.into_iter();
        let Some(own) = messages.next() else { return Ok(self.receive(timeout)?.concat()) };
        self.send(messages);
        Ok(own)
    }

    fn background(&self) -> Option<Arc<dyn Transport>> {
        self.background.clone()
    }
}

/// A transport with only the calls that the first release asked for.
struct Plain(Channels);

impl Transport for Plain {
    fn rank(&self) -> u32 {
        self.0.rank
    }

    fn world_size(&self) -> u32 {
        self.0.size
    }

    fn gather(&self, message: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        self.0.gather(message, timeout)
    }

    fn broadcast(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.0.broadcast(message, timeout)
    }
}

/// One rank of a job.
pub struct Rank {
    pub number: u32,
    pub options: Options,
    /// The bytes that its collective calls have sent and received.
    pub moved: Arc<AtomicU64>,
}

/// Runs `work` on each rank. With `plain`, the transport has no background and cannot scatter.
pub fn on_ranks<T: Send>(size: u32, plain: bool, options: &Options, work: impl Fn(Rank) -> T + Sync) -> Vec<T> {
    let timeout = Duration::from_secs(60 + u64::from(size));
    std::thread::scope(|scope| {
        let spawn = |(first, second): (Channels, Channels)| {
            let (number, moved, work) = (first.rank, first.moved.clone(), &work);
            let transport: Arc<dyn Transport> = match plain {
                true => Arc::new(Plain(first)),
                false => Arc::new(Channels { background: Some(Arc::new(second)), ..first }),
            };
            scope.spawn(move || work(Rank { number, options: options.clone().ranks(transport, timeout), moved }))
        };
        let threads = Vec::from_iter(Channels::between(size).into_iter().zip(Channels::between(size)).map(spawn));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
