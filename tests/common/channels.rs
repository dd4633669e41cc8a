//! Several ranks as threads, with channels between them.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::{Error, Options, Result, Transport};

type Link = (Sender<Vec<u8>>, Receiver<Vec<u8>>);

/// Rank 0 has a link to each other rank, and they have one to it.
struct Channels {
    rank: u32,
    size: u32,
    links: Vec<Link>,
}

impl Channels {
    fn send(&self, message: &[u8]) {
        self.links.iter().for_each(|(to, _)| drop(to.send(message.to_vec())));
    }

    fn receive(&self, timeout: Duration) -> Result<Vec<Vec<u8>>> {
        let lost = |rank| Error::lost_rank(rank, "it is gone");
        let peers = (u32::from(self.rank == 0)..).zip(&self.links);
        peers.map(|(rank, (_, from))| from.recv_timeout(timeout).map_err(|_| lost(rank))).collect()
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
            return Ok([vec![message.to_vec()], self.receive(timeout)?].concat());
        }
        self.send(message);
        Ok(Vec::new())
    }

    fn broadcast(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        if self.rank > 0 {
            return Ok(self.receive(timeout)?.concat());
        }
        self.send(message);
        Ok(message.to_vec())
    }
}

/// Runs `work` on each rank, with `options` for that rank.
pub fn on_ranks<T: Send>(size: u32, options: &Options, work: impl Fn(u32, Options) -> T + Sync) -> Vec<T> {
    let mut ranks: Vec<_> = (0..size).map(|rank| Channels { rank, size, links: Vec::new() }).collect();
    for rank in 1..size as usize {
        let ((up, from_below), (down, from_above)) = (unbounded(), unbounded());
        ranks[0].links.push((down, from_below));
        ranks[rank].links.push((up, from_above));
    }
    std::thread::scope(|scope| {
        let spawn = |it: Channels| {
            let (rank, work) = (it.rank, &work);
            scope.spawn(move || work(rank, options.clone().ranks(Arc::new(it), Duration::from_secs(60))))
        };
        let threads: Vec<_> = ranks.into_iter().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
