//! Compiler caches. The guard may stand in front of [`ccache`], which calls it back; in front of any other cache, to
//! whose [`key`] it adds; or behind one, which is then the [`outer`] cache. The [`Route`] is the way that a command
//! takes to clang.

pub mod ccache;
pub mod key;
pub mod outer;

use std::ffi::OsString;

use bstr::ByteSlice;

use super::args::{self, ArgOrigin, Dialect, Invocation, LauncherKind, OptionRole, Phase};
use super::compile;
use super::request::Request;
use super::toolchain::{OVERRIDE_VARIABLE, Toolchain};
use crate::support::os;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Nothing on the way looks at the command or stores its result.
    Direct,
    /// ccache, which can call the guard back.
    Ccache,
    /// A launcher that may preprocess the command, or answer it from a cache.
    Opaque,
    /// The command has a cache that would spoil it, for this reason, and is run without that.
    AroundCaches(&'static str),
}

impl Route {
    pub fn of(request: &Request, toolchain: &Toolchain) -> Route {
        let call = &request.invocation;
        let has_cache = has_cache(request, toolchain);
        let edits = os::bytes(request.env.get(OVERRIDE_VARIABLE).unwrap_or_default());
        match request.chain.launcher_kind() {
            _ if !is_cacheable(call) => Route::Direct,
            _ if has_cache && compile::cl_must_avoid_caches(call) => Route::AroundCaches(
                "a cache would give clang-cl /Fo, with which it puts one GPU's code under every label",
            ),
            _ if has_cache && edits.contains_str("--offload-compress") => Route::AroundCaches(
                "CCC_OVERRIDE_OPTIONS adds --offload-compress, which can blind a cache to header edits",
            ),
            _ if has_cache && has_fragile_xarch(call) => {
                Route::AroundCaches("a cache may drop an -Xarch_ option, or part it from its value")
            }
            _ if toolchain.probe.hides_cache => Route::Opaque,
            LauncherKind::Transparent => Route::Direct,
            LauncherKind::Ccache if hides_depfile_options(call) => Route::Opaque,
            LauncherKind::Ccache => Route::Ccache,
            LauncherKind::Opaque => Route::Opaque,
        }
    }
}

/// Whether a cache is known to stand between the guard and clang.
pub fn has_cache(request: &Request, toolchain: &Toolchain) -> bool {
    toolchain.probe.hides_cache || request.chain.has_cache()
}

/// The notice for a compile that goes around its cache.
pub fn not_cached(reason: &str) -> String {
    format!("this compile is not cached: {reason}")
}

/// Whether a cache would not see the depfile options, so that a hit would write no depfile. clang-cl takes them
/// only behind `-clang:`.
pub fn hides_depfile_options(call: &Invocation) -> bool {
    call.dialect == Dialect::Cl
        || call.args.iter().any(|arg| arg.role.is_about_depfile() && arg.origin != ArgOrigin::CommandLine)
}

/// Whether an `-Xarch_` option would not survive a cache. ccache 4.14 drops those for one GPU, and ccache 4.7 moves a
/// preprocessor option away from the `-Xarch_` before it. It takes any that begins with `-i` for one.
fn has_fragile_xarch(call: &Invocation) -> bool {
    let is_for_preprocessor = |word: &OsString| {
        matches!(args::lone_option(word), Some((OptionRole::Define | OptionRole::Undefine | OptionRole::IncludeDir, _)))
            || os::bytes(word).starts_with(b"-i")
    };
    let for_one_side = call.spelled(|arg| arg.role == OptionRole::ForOneSide && arg.origin == ArgOrigin::CommandLine);
    call.compiles_hip() && (call.has(OptionRole::ForOneArch) || for_one_side.iter().any(is_for_preprocessor))
}

/// Whether a cache might preprocess the command and store its result.
fn is_cacheable(call: &Invocation) -> bool {
    call.phase() > Phase::Preprocess && !call.links_host()
}
