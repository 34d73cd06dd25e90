//! The paths by which `run` imports the reports, until it is regrouped too.

pub use crate::report::text;

pub mod stats {
    pub use crate::report::stats::BuildSummary as Summary;
}
