//! The way that a command takes to clang: directly, through ccache, or through something unknown.

use crate::wrapper::command::Request;
use crate::wrapper::driver::{Dialect, Invocation, LauncherKind, Phase};
use crate::wrapper::toolchain::Toolchain;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Nothing on the way looks at the command or stores its result.
    Direct,
    /// ccache, which can call the guard back.
    Ccache,
    /// A launcher that may preprocess the command, or answer it from a cache.
    Opaque,
}

impl Route {
    pub fn of(request: &Request, toolchain: &Toolchain) -> Route {
        let call = &request.invocation;
        match request.chain.launcher_kind() {
            _ if !is_cacheable(call) => Route::Direct,
            _ if toolchain.probe.hides_ccache => Route::Opaque,
            LauncherKind::Transparent => Route::Direct,
            // ccache's clang-cl support has no room for GNU-style depfile options.
            LauncherKind::Ccache if call.dialect == Dialect::Cl => Route::Opaque,
            LauncherKind::Ccache => Route::Ccache,
            LauncherKind::Opaque => Route::Opaque,
        }
    }
}

/// Whether a cache might preprocess the command and store its result.
fn is_cacheable(call: &Invocation) -> bool {
    call.phase() > Phase::Preprocess && !call.links_host()
}
