fn main() {
    cc::Build::new()
        .cpp(true)
        .flags(["-xhip", "-nogpuinc", "-nogpulib", "--offload-arch=gfx90a,gfx1100"])
        .file("../../kernels/filters.cpp")
        .compile("filters");
    // Cargo reads no depfile, so it has to be told where the headers are.
    println!("cargo::rerun-if-changed=../../kernels");
}
