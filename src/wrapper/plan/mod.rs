//! Decides what to run. Everything here is a pure function of a request and a toolchain.

mod behind_cache;
mod cache_key;
pub mod ccache;
mod clang_cl;
mod compile;
mod compress;
mod decide;
mod deps;
mod display;
mod link;
mod packing;
mod preprocess;
mod relay;
mod route;
mod split;
mod steps;
mod unit_id;

pub use self::cache_key::is_key_option;
pub use self::decide::{
    is_of_interest, key_questions, lacks_depfile, leaves_split_to_callback, may_act, may_split, plan, split_question,
};
pub use self::deps::{options_for_own_depfile, written_depfiles};
pub use self::relay::behind_launchers;
pub use self::route::{Route, has_cache, not_cached};
pub use self::steps::{
    BundleCheck, Check, Compile, CompilePlan, DepListing, DepSource, Depfile, Labels, LinkInputs, PlanAction,
    SplitCompile, SplitPart, Stage, Step, Treatment,
};
