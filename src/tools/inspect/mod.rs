//! `inspect`: where the bytes of a release are.

pub mod compare;
