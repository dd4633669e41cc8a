//! Sparse data sets, stored as pages of compressed sparse rows.
//!
//! A [`DatasetWriter`] cuts rows into pages and spreads them over shards. A [`Dataset`] reads them
//! back in order through a [`PageReader`], or shuffled and resumably through a [`Cursor`].

mod compressed;
mod cursor;
mod dataset;
mod format;
mod layout;
mod page;
mod pool;
mod reader;
mod reshape;
mod row_info;
mod selection;
mod shard;
mod writer;

pub use cursor::Cursor;
pub use dataset::{Dataset, PageInfo};
pub use format::PageFormat;
pub use layout::Layout;
pub use page::{Entry, Page, PageView};
pub use reader::{PageReader, StoredPage};
pub use row_info::RowInfo;
pub use writer::DatasetWriter;
