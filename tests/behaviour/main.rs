//! The library's rules, checked through its public API.

mod cursor;
mod host_limit;
mod libsvm;
mod memory;
mod pages;
mod scalars;
mod sessions;
mod streams;
mod support;
