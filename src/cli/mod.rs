//! The command line. Each subcommand has a file, which parses its arguments, calls a wing and prints.

mod archs;
mod cmake_dir;
mod common;
mod doctor;
mod entry;
mod explain;
mod extract;
mod find;
mod gather;
mod inspect;
mod manual;
mod pack;
mod run;
mod shrink;
mod stats;
mod status;
mod subcommands;
mod verify;

pub use self::entry::main;
