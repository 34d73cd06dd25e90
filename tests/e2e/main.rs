//! The programs against real compilers, build tools, caches and the HIP runtime. `scripts/test` installs those.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;
#[macro_use]
mod support;

mod action;
mod agreement;
mod bad_input;
mod caches;
mod cmake;
mod compression;
mod damage;
mod depfiles;
mod enforcement;
mod extract;
mod faults;
mod forwarding;
mod gather;
mod ggml;
mod inspect;
mod inspect_page;
mod inspect_release;
mod install;
mod kernel_folders;
mod libraries;
mod loader;
mod no_harm;
mod pack;
mod reading;
mod recipes;
mod record;
mod remote;
mod rocm7;
mod run;
mod run_afterwards;
mod runtime;
mod shrink;
mod shrink_archives;
mod shrink_elf;
mod shrink_kernels;
mod shrink_meanwhile;
mod shrink_pe;
mod shrink_release;
mod shrink_runtimes;
mod split;
mod split_caches;
mod split_jobs;
mod tools_agree;
mod twins;
mod verify;
mod verify_fail_closed;
mod verify_limits;
