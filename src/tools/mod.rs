//! The release tools. Each takes options and gives a result, which `report` puts into words.

pub mod extract;
pub mod gather;
pub mod inspect;
pub mod pack;
pub mod shrink;
pub mod verify;
