//! The paths by which the wrapper imports the readers, until it is regrouped too.

pub use crate::binary::bitcode;
pub use crate::binary::find::gpu_code;
pub use crate::binary::format::Format;
pub use crate::gpu::code::{Code, SyclImage};
pub use crate::gpu::rocm_support as runtime;

pub mod bundle {
    pub use crate::gpu::bundle::Bundle;
    pub use crate::gpu::bundle::compressed::{BundleVersion, TOO_LARGE_FOR_VERSION_2};
    pub use crate::gpu::bundle::write::{Zstd, assemble};
    pub use crate::gpu::target;
}

pub mod plain_code {
    pub use crate::container::plain_code::{PlainCode as Findings, find};
}

pub mod walk {
    pub use crate::container::walk::{WalkEvent as Event, Walker};
}
