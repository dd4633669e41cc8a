//! The viewer's server. Its routes are private to the page in `tools/page`.

mod cache;
mod downsample;
mod failure;
mod folder;
mod grid;
mod guard;
mod page;
mod params;
mod routes;
mod server;
mod steering;
mod target;

use std::path::Path;

use anyhow::Result;

use self::cache::Cache;
use self::folder::Folder;
use self::page::Page;
use self::steering::Steering;
use self::target::Readers;

/// What the requests share.
pub struct Viewer {
    page: Page,
    folder: Folder,
    readers: Readers,
    cache: Cache,
    steering: Steering,
}

impl Viewer {
    pub fn new(folder: &Path, allow_control: bool) -> Result<Self> {
        Ok(Viewer {
            page: Page::embedded()?,
            folder: Folder::new(folder)?,
            readers: Readers::default(),
            cache: Cache::default(),
            steering: Steering::new(allow_control),
        })
    }
}
