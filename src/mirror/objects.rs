//! What the mirror needs of an object store. The simulation puts one that fails in its place.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::address::Address;
use crate::Result;

/// Keys count from the bucket's root. After a failure, a change may still take effect, at any later time.
pub(crate) trait Objects: Send + Sync {
    /// Appends to `bytes`, less than was asked for if the object ends sooner. `None` if there is no such object.
    fn get(&self, key: &str, range: Option<Range<u64>>, bytes: Vec<u8>) -> Result<Option<Vec<u8>>>;

    /// The object appears whole, or not at all.
    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()>;

    /// As `put`, unless the key is taken or another request is just taking it. Returns whether it was free.
    fn create(&self, key: &str, bytes: Vec<u8>) -> Result<bool>;

    /// Copies on the server. Returns false if there is no such object.
    fn copy(&self, from: &str, to: &str) -> Result<bool>;

    /// The objects whose keys begin with `folder`, by the rest of the key, with their lengths.
    fn list(&self, folder: &str) -> Result<Vec<(String, u64)>>;

    /// The names of the folders directly under `folder`.
    fn folders(&self, folder: &str) -> Result<Vec<String>>;

    /// Passes over those that are not there.
    fn delete(&self, keys: Vec<String>) -> Result<()>;

    /// Removes what killed puts have left in a folder. Only a local disk keeps any.
    fn remove_unfinished(&self, _folder: &str) {}

    /// Lets no request that has gone silent last much longer than this.
    fn wait_at_most(&self, _time: Duration) {}

    /// Tells one server from another.
    fn server(&self) -> Result<String>;
}

/// It connects at its first request.
#[cfg(feature = "mirror")]
pub(super) fn at(address: &Address) -> Result<Arc<dyn Objects>> {
    Ok(Arc::new(super::cloud::Cloud::new(address.clone())))
}

#[cfg(not(feature = "mirror"))]
pub(super) fn at(address: &Address) -> Result<Arc<dyn Objects>> {
    let detail = "this program was built without lastgood's cargo feature `mirror`".into();
    Err(crate::Error::Mirror { url: address.to_string(), detail, refused: true })
}
