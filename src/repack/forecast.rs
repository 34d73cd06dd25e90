//! What `shrink` would save, found by really compressing in the way that it does.

use anyhow::Result;

use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::{BundleVersion, Method, Packing};
use crate::gpu::bundle::write::{self, NewBundle, Zstd};
use crate::support::span::Span;

/// The zstd level at which savings are estimated.
pub const ESTIMATE_LEVEL: i32 = Zstd::FORECAST_LEVEL;
/// Several pieces of code are measured at once, so each gets one thread.
const ESTIMATE: Zstd = Zstd { level: ESTIMATE_LEVEL, threads: 1 };

/// What it saves to compress a bundle, or to compress it anew.
pub fn of_bundle(bundle: &Bundle) -> Result<u64> {
    Ok(bundle.data.len().saturating_sub(shrunk_size(bundle)?))
}

/// What it saves to put a bare code object for this processor into a compressed bundle.
pub fn of_kernel_file(code: &Span, processor: &str) -> Result<u64> {
    Ok(code.len().saturating_sub(shrunk_size(&write::wrap(code, processor)?)?))
}

/// The size that `shrink` would store a bundle in, with its header.
fn shrunk_size(bundle: &Bundle) -> Result<u64> {
    let mut stream_size = NewBundle::of(bundle, |_| true).compressed_size(ESTIMATE)?;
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
