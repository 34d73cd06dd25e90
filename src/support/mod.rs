//! Plumbing that knows nothing of compilers or GPU code.

pub mod atomic;
pub mod attributes;
pub mod env;
pub mod folders;
pub mod key;
pub mod lock;
pub mod marks;
pub mod message;
pub mod os;
pub mod output;
pub mod paths;
pub mod phrases;
pub mod progress;
pub mod refusal;
pub mod replace;
pub mod size;
pub mod span;
pub mod stamp;
pub mod temporary;
pub mod text;
pub mod threads;
