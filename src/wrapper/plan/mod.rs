//! Decides what to run. Everything here is a pure function of a request and a toolchain.

mod cache_key;
pub mod ccache;
mod clang_cl;
mod compile;
mod compress;
mod decide;
mod deps;
mod display;
mod packing;
mod relay;
mod route;
mod split;
mod steps;

pub use self::cache_key::is_key_option;
pub use self::decide::{is_of_interest, leaves_split_to_callback, may_act, may_split, plan, split_question};
pub use self::relay::relay;
pub use self::route::Route;
pub use self::steps::{
    Action, BundleCheck, Check, Compile, Depfile, Labels, LinkInputs, Listing, Part, Plan, Source, Split, Stage, Step,
    Treatment,
};
