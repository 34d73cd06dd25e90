//! `hip-guard`: the same program under a name that CMake accepts as a compiler.

fn main() -> ! {
    hipcc_guard::main()
}
