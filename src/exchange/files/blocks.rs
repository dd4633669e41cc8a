//! Cuts a text file into blocks of whole lines, and parses them on all cores, in order.

use std::io::Read;
use std::path::Path;

use crossbeam_channel::bounded;

use super::fault;
use crate::error::IoContext;
use crate::wait::check_interrupt;
use crate::{Result, threads};

const BLOCK_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: usize = 256 << 20;

/// Whole lines of a file.
pub(crate) struct Block {
    pub text: Vec<u8>,
    /// The number of the first, from 1.
    pub first_line: u64,
}

impl Block {
    /// Each line with its number. A line ends with LF, CRLF or CR.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = self.text.as_slice();
        (self.first_line..).zip(std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let (line, end) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
            rest = end.strip_prefix(b"\r\n").or(end.get(1..)).unwrap_or_default();
            Some(line)
        }))
    }
}

/// A file's blocks.
pub(crate) struct Blocks<'a, R> {
    input: R,
    path: &'a Path,
    /// The start of a line that the last block did not finish.
    carry: Vec<u8>,
    next_line: u64,
}

impl<'a, R: Read> Blocks<'a, R> {
    pub fn new(input: R, path: &'a Path) -> Self {
        Blocks { input, path, carry: Vec::new(), next_line: 1 }
    }

    pub fn next(&mut self) -> Result<Option<Block>> {
        check_interrupt()?;
        let mut text = std::mem::take(&mut self.carry);
        loop {
            let held = text.len();
            text.reserve(BLOCK_BYTES as usize);
            if (&mut self.input).take(BLOCK_BYTES).read_to_end(&mut text).doing("read", self.path)? == 0 {
                break;
            }
            // A CR at the very end may be the first half of a CRLF.
            let searched = &text[held..text.len() - usize::from(text.ends_with(b"\r"))];
            if let Some(end) = memchr::memrchr2(b'\n', b'\r', searched) {
                self.carry = text.split_off(held + end + 1);
                break;
            }
            if text.len() > MAX_LINE_BYTES {
                let detail = "the line is longer than 256 MiB; is this a text file?";
                return Err(fault(self.path, Some(self.next_line), detail));
            }
        }
        let block = Block { text, first_line: self.next_line };
        self.next_line += block.lines().count() as u64;
        Ok((!block.text.is_empty()).then_some(block))
    }

    /// Calls `parse` on each block on other threads, and `consume` on the results, here and in order.
    pub fn parse<T: Send>(
        mut self,
        parse: impl Fn(Block) -> T + Sync,
        mut consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let workers = threads::cores();
        std::thread::scope(|scope| {
            let (jobs, queue) = bounded::<(Block, crossbeam_channel::Sender<T>)>(2 * workers);
            for _ in 0..workers {
                let (queue, parse) = (queue.clone(), &parse);
                let work = move || queue.iter().for_each(|(block, reply)| drop(reply.send(parse(block))));
                std::thread::Builder::new().spawn_scoped(scope, work).doing("start a thread for", self.path)?;
            }
            drop(queue);
            let mut pending = std::collections::VecDeque::new();
            loop {
                while pending.len() < 2 * workers
                    && let Some(block) = self.next()?
                {
                    let (reply, answer) = bounded(1);
                    let _ = jobs.send((block, reply));
                    pending.push_back(answer);
                }
                // A worker that has panicked gives no answer, and the scope then passes its panic on.
                match pending.pop_front().and_then(|answer| answer.recv().ok()) {
                    Some(parsed) => consume(parsed)?,
                    None => return Ok(()),
                }
            }
        })
    }
}
