//! The library's rules, checked through its public API.

mod compression;
mod cursor;
mod event_files;
mod export;
mod host_limit;
mod imports;
mod libsvm;
mod memory;
mod page_formats;
mod pages;
mod placement;
mod scalar_tables;
mod scalars;
mod sessions;
mod shards;
mod streams;
mod support;
