//! `hipcc-guard`: the launcher and the release tools.

fn main() -> ! {
    hipcc_guard::main()
}
