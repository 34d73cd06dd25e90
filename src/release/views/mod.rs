//! Reports as people read them.

pub mod inspection;
pub mod table;
pub mod verdict;
