//! Real object stores, through the `object_store` crate.

mod aws;
mod connect;
mod failure;
mod profile;
mod runtime;

use std::future::Future;
use std::ops::Range;
use std::sync::Arc;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::Mutex;

use self::connect::Connection;
use self::failure::{Failure, Reply};
use self::runtime::Pulse;
use super::address::{Address, Service};
use super::objects::Objects;
use crate::Result;
use crate::store::PerProcess;

/// A request fails once nothing has come for this long.
const SILENCE: Duration = Duration::from_secs(10);
/// An upload shows no progress, so it gets the time that it would need at this speed.
const SLOWEST_BYTES_PER_SECOND: u64 = 100_000;
/// For the requests that a server may work long on.
const LONG: Duration = Duration::from_secs(60);

pub(super) struct Cloud {
    address: Address,
    /// A forked child cannot use its parent's connections.
    connection: PerProcess<Mutex<Option<&'static Connection>>>,
    longest_silence: OnceLock<Duration>,
}

impl Cloud {
    pub fn new(address: Address) -> Self {
        Cloud { address, connection: PerProcess::default(), longest_silence: OnceLock::new() }
    }

    fn connection(&self) -> Result<&'static Connection> {
        let mut own = self.connection.get().lock();
        let connection = own.map_or_else(|| connect::connect(&self.address), Ok)?;
        Ok(*own.insert(connection))
    }

    fn request<T, F>(
        &self,
        action: &str,
        silence: Duration,
        work: impl FnOnce(Arc<dyn ObjectStore>, Pulse) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let Connection { store, server } = self.connection()?;
        let silence = self.longest_silence.get().map_or(silence, |longest| silence.min(*longest));
        let outcome = runtime::run(silence, |pulse| work(store.clone(), pulse))?;
        outcome.map_err(|failure: Failure| failure.explain(&self.address, server, action))
    }

    fn upload(&self, key: &str, bytes: Vec<u8>, mode: PutMode) -> Result<bool> {
        let (path, time) = (Path::parse(key), Duration::from_secs(bytes.len() as u64 / SLOWEST_BYTES_PER_SECOND));
        let creates = mode == PutMode::Create;
        self.request("write", SILENCE + time, |store, _| async move {
            match store.put_opts(&path?, bytes.into(), mode.into()).await {
                // It stands for both 412, which says that the key is taken, and 409, for a put that is under way.
                Err(object_store::Error::AlreadyExists { .. }) if creates => Ok(false),
                outcome => outcome.map(|_| true),
            }
        })
    }
}

impl Objects for Cloud {
    fn get(&self, key: &str, range: Option<Range<u64>>, mut bytes: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let (path, options) = (Path::parse(key), GetOptions { range: range.map(Into::into), ..GetOptions::default() });
        self.request("read", SILENCE, |store, pulse| async move {
            let reply = match store.get_opts(&path?, options).await {
                Err(error) if Reply::of(&error).is_no_such_object(&error) => return Ok(None),
                Err(error) if Reply::of(&error).is_past_the_end() => return Ok(Some(bytes)),
                reply => reply?,
            };
            if let object_store::GetResultPayload::File(..) = reply.payload {
                bytes.extend_from_slice(&reply.bytes().await?);
                return Ok(Some(bytes));
            }
            let mut pieces = reply.into_stream();
            while let Some(piece) = pieces.try_next().await? {
                bytes.extend_from_slice(&piece);
                pulse.beat();
            }
            Ok(Some(bytes))
        })
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.upload(key, bytes, PutMode::Overwrite).map(drop)
    }

    fn create(&self, key: &str, bytes: Vec<u8>) -> Result<bool> {
        self.upload(key, bytes, PutMode::Create)
    }

    fn copy(&self, from: &str, to: &str) -> Result<bool> {
        let (from, to) = (Path::parse(from), Path::parse(to));
        self.request("copy within", LONG, |store, _| async move {
            match store.copy(&from?, &to?).await {
                // Servers differ in how they say that there is no source. Reading it will tell.
                Err(error) if matches!(Reply::of(&error).status, Some(400 | 404)) => Ok(false),
                Err(object_store::Error::NotFound { .. }) => Ok(false),
                outcome => outcome.map(|()| true),
            }
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let (path, skipped) = (Path::parse(folder), folder.len());
        self.request("list", SILENCE, |store, pulse| async move {
            let objects = store.list(Some(&path?)).inspect(|_| pulse.beat());
            objects
                .map_ok(|it| (it.location.as_ref().get(skipped..).unwrap_or_default().into(), it.size))
                .try_collect()
                .await
        })
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let path = Path::parse(folder);
        self.request("list", LONG, |store, _| async move {
            let folders = store.list_with_delimiter(Some(&path?)).await?.common_prefixes;
            Ok(folders.iter().filter_map(|folder| folder.filename().map(String::from)).collect())
        })
    }

    fn delete(&self, keys: Vec<String>) -> Result<()> {
        self.request("delete from", LONG, |store, pulse| async move {
            let mut outcomes = store.delete_stream(stream::iter(keys).map(|key| Ok(Path::parse(key)?)).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => pulse.beat(),
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
    }

    /// `object_store` writes a local object as `<key>#<number>` first, and hides such files from its listings.
    fn remove_unfinished(&self, folder: &str) {
        let files = (self.address.service == Service::File).then(|| std::fs::read_dir(format!("/{folder}")).ok());
        for file in files.flatten().into_iter().flatten().flatten() {
            let name = file.file_name();
            let number = name.to_str().and_then(|name| name.rsplit_once('#')?.1.parse::<u64>().ok());
            // A newer writer may be at work on a fresh one.
            let is_old = file.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok()) > Some(LONG);
            if number.is_some() && is_old {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }

    fn wait_at_most(&self, time: Duration) {
        let _ = self.longest_silence.set(time.max(SILENCE));
    }

    fn server(&self) -> Result<String> {
        self.connection().map(|connection| connection.server.clone())
    }
}
