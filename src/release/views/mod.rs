//! Reports as people read them.
//!
//! A view turns a result into a [`Document`] of typed blocks, and knows nothing of output formats. A renderer
//! turns a document into one format, and knows nothing of GPU code.

pub mod annotations;
mod breakdown;
pub mod document;
pub mod gathered;
mod html;
pub mod inspection;
pub mod markdown;
pub mod page;
mod phrases;
pub mod shrunk;
pub mod stats;
pub mod text;
pub mod verdict;

pub use self::document::Document;
