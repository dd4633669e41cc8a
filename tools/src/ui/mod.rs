//! The viewer's server. Its routes are private to the page in `tools/page`.

mod cache;
mod downsample;
mod failure;
mod folder;
mod grid;
mod guard;
mod listing;
mod page;
mod params;
mod replays;
mod routes;
mod server;
mod steering;
mod target;

use std::path::Path;

use anyhow::Result;

use self::cache::Cache;
use self::folder::Folder;
use self::listing::Listing;
use self::page::Page;
use self::replays::Replays;
use self::steering::Steering;
use self::target::Readers;

/// What the requests share.
pub struct Viewer {
    page: Page,
    folder: Folder,
    listing: Listing,
    readers: Readers,
    cache: Cache,
    replays: Replays,
    steering: Steering,
}

impl Viewer {
    pub fn new(folder: &Path, allow_control: bool) -> Result<Self> {
        Ok(Viewer {
            page: Page::embedded()?,
            folder: Folder::new(folder)?,
            listing: Listing::default(),
            readers: Readers::default(),
            cache: Cache::default(),
            replays: Replays::default(),
            steering: Steering::new(allow_control),
        })
    }
}
