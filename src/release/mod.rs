//! Judging and completing a release.

pub mod compare;
pub mod gather;
pub mod libraries;
pub mod model;
pub mod rules;
pub mod scan;
pub mod size;
pub mod views;
