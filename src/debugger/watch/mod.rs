//! Watchpoints, and how a tensor or a scalar is judged against them.

pub(super) mod condition;
pub(super) mod hit;
pub(super) mod judge;
pub(super) mod scalars;
pub(super) mod spike;
pub(super) mod watchpoint;
