//! `--guard-log`: `tracing` output on stderr. Without the setting no subscriber is built.

use anyhow::{Result, anyhow};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn start(filter: Option<&str>) -> Result<()> {
    let Some(filter) = filter else { return Ok(()) };
    let targets: Targets =
        filter.parse().map_err(|error| anyhow!("bad log filter '{filter}' ({error}); try info or debug"))?;
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time();
    // `doctor` plans more than once in one process.
    let _ = tracing_subscriber::registry().with(layer).with(targets).try_init();
    Ok(())
}
