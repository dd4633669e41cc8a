//! What a run promises about kills, reopens and damage, checked on real files and processes.

mod checkpoints;
mod folders;
mod kills;
mod model;
mod nested;
mod plain_sled;
mod readers;
mod recovery;
mod support;
mod trainer;
