//! `--guard-log`: `tracing` output on stderr. Without the setting no subscriber is built.

use anyhow::{Result, anyhow};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::support::{message, os};

pub fn start_logging(filter: Option<&str>) -> Result<()> {
    let Some(filter) = filter else { return Ok(()) };
    let targets: Targets = filter
        .to_lowercase()
        .parse()
        .map_err(|error| anyhow!("bad log filter '{filter}' ({error}); try info or debug"))?;
    // Any word that is no level is taken for the name of a module.
    let is_own = |(target, _): (&str, _)| target.starts_with(env!("CARGO_CRATE_NAME"));
    if targets.default_level().is_none() && !targets.iter().any(is_own) {
        message::warning(format_args!(
            "the log setting '{}' is ignored: it takes info or debug, and logs to stderr. \
             For a file that says what was done, give --guard-record=FILE",
            os::printable(filter.as_bytes())
        ));
    }
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time();
    // `doctor` plans more than once in one process.
    let _ = tracing_subscriber::registry().with(layer).with(targets).try_init();
    Ok(())
}
