//! What `shrink` would save, found by really compressing in the way that it does.

use anyhow::Result;

use super::Role;
use super::code_object::Action;
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::{BundleVersion, Method, Packing};
use crate::gpu::bundle::write::{self, NewBundle, Zstd};
use crate::support::span::Span;

/// The zstd level at which a saving is forecast: clang's own default, which is fast. Higher ones save more.
pub const FORECAST_LEVEL: i32 = 3;
/// Several pieces of code are measured at once, so each gets one thread.
const ZSTD: Zstd = Zstd { level: FORECAST_LEVEL, threads: 1 };

/// What it saves to compress a bundle, or to compress it anew.
pub fn of_bundle(bundle: &Bundle) -> Result<u64> {
    Ok(bundle.data.len().saturating_sub(shrunk_size(bundle)?))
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
