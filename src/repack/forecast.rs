//! What `shrink` would save, found by really compressing in the way that it does.

use anyhow::Result;

use super::Role;
use super::code_object::Action;
use super::debug_sections;
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::{BundleVersion, Method, Packing};
use crate::gpu::bundle::plain::BundleEntry;
use crate::gpu::bundle::write::{self, NewBundle, Zstd};
use crate::support::span::{Span, Spool};

/// The zstd level at which a saving is forecast: clang's own default, which is fast. Higher ones save more.
pub const FORECAST_LEVEL: i32 = 3;
/// Several pieces of code are measured at once, so each gets one thread.
const ZSTD: Zstd = Zstd { level: FORECAST_LEVEL, threads: 1 };

/// What it saves to compress a bundle, or to compress it anew.
pub fn of_bundle(bundle: &Bundle) -> Result<u64> {
    Ok(bundle.data.len().saturating_sub(shrunk_size(bundle)?))
}

/// What `--strip-debug` saves on a bundle that would else be stored in `size` bytes, and keeps these entries.
pub fn of_debug_sections(bundle: &Bundle, size: u64, keeps: &dyn Fn(&BundleEntry) -> bool, spool: &Spool) -> u64 {
    let stripped_size = || {
        // Every GPU's code is compiled with the same options, so one entry spares most bundles the unpacking.
        let first = bundle.code_by_position().first().map(|entry| &entry.id).cloned();
        let is_first = |entry: &BundleEntry| Some(&entry.id) == first.as_ref();
        debug_sections::without(bundle, &is_first, spool, &mut |_| ()).ok()??;
        shrunk_size(&debug_sections::without(bundle, keeps, spool, &mut |_| ()).ok()??).ok()
    };
    // Code that cannot be stripped saves nothing.
    stripped_size().map_or(0, |stripped| size.saturating_sub(stripped))
}

/// Whether a saving on so many bytes of GPU code is worth telling the user of another option.
pub fn is_worth_advice(saving: u64, code_size: u64) -> bool {
    saving > code_size / 10
}

/// What `--kernel-files` saves on the bare code object at `path` in a kernel folder; `None` if it would stay bare.
pub fn of_kernel_file(path: &str, code: &Span) -> Result<Option<u64>> {
    let Action::Wrap { processor } = Action::for_file(path, code, Role::KernelFile)? else { return Ok(None) };
    Ok(Some(code.len().saturating_sub(wrapped_size(code, &processor)?)))
}

/// The size of a bare code object for this processor once it is in a compressed bundle.
pub fn wrapped_size(code: &Span, processor: &str) -> Result<u64> {
    shrunk_size(&write::wrap(code, processor)?)
}

/// The size that `shrink` would store a bundle in, with its header.
fn shrunk_size(bundle: &Bundle) -> Result<u64> {
    let mut stream_size = NewBundle::of(bundle, |_| true).compressed_size(ZSTD)?;
    // It keeps a zstd stream that is smaller than its own.
    if let Some(old) = &bundle.packing
        && old.method == Method::Zstd
    {
        stream_size = stream_size.min(old.payload.len());
    }
    let version = BundleVersion::V2.fitted_to(bundle.unpacked_size);
    let shrunk = Packing { version, method: Method::Zstd, hash: [0; 8], payload: Span::zeros(stream_size) };
    Ok(shrunk.stored(bundle.unpacked_size).len())
}
