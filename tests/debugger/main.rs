//! The debugger's rules, checked through the public API.

mod codes;
mod conditions;
mod last_good;
mod live;
mod parsing;
mod ranks;
mod scalars;
mod selection;
mod stepping;
mod support;
