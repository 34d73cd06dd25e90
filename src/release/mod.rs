//! Judging and completing a release.
//!
//! [`scan`] reads files into the [`model`], [`rules`] adds what is wrong with them, and [`views`] shows the
//! result. [`gather`] brings the libraries that a release needs.

pub mod compare;
pub mod gather;
pub mod libraries;
pub mod model;
pub mod names;
pub mod rows;
pub mod rules;
pub mod scan;
pub mod size;
pub mod views;
