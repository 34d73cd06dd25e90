// Opens a HIP library and starts the real runtime. Run it under fake-gpu.so.
//
//   load-all LIBRARY                 has the runtime load every kernel that the library registers, and prints
//                                    "N of M kernels loaded, digest D". D covers the kernels' attributes
//   load-all LIBRARY --start-only    loads none, and prints what Linux has counted for the process so far
//
// Exit status: 0, 1 if there is no kernel or one did not load, or 2 if the library or the runtime did not start.
#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__
#include <dlfcn.h>
#include <err.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_KERNELS = 1 << 20 };
static const void *kernels[MAX_KERNELS];
static size_t kernel_count;

// Notes each kernel on its way from the library's constructors to the runtime.
void __hipRegisterFunction(void *module, const void *stub, char *function, char *name, int thread_limit, void *thread,
                           void *block, void *block_size, void *grid_size, int *warp_size) {
    if (kernel_count == MAX_KERNELS) errx(2, "over %d kernels", MAX_KERNELS);
    kernels[kernel_count++] = stub;
    __typeof__(&__hipRegisterFunction) real = dlsym(RTLD_NEXT, __func__);
    real(module, stub, function, name, thread_limit, thread, block, block_size, grid_size, warp_size);
}

static void print_file(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) err(2, "%s", path);
    char line[256];
    while (fgets(line, sizeof line, file)) fputs(line, stdout);
    fclose(file);
}

// Asking for a kernel's attributes makes the runtime load its code object. Returns the exit status.
static int load_kernels(void) {
    size_t loaded = 0;
    unsigned long digest = 0;
    for (size_t i = 0; i < kernel_count; i++) {
        hipFuncAttributes kernel;
        if (hipFuncGetAttributes(&kernel, kernels[i]) != hipSuccess) continue;
        loaded++;
        digest = digest * 31 + kernel.numRegs;
        digest = digest * 31 + kernel.sharedSizeBytes;
        digest = digest * 31 + kernel.localSizeBytes;
        digest = digest * 31 + kernel.maxThreadsPerBlock;
    }
    printf("%zu of %zu kernels loaded, digest %016lx\n", loaded, kernel_count, digest);
    return kernel_count == 0 || loaded != kernel_count;
}

int main(int argc, char **argv) {
    int start_only = argc == 3 && !strcmp(argv[2], "--start-only");
    if (argc != 2 && !start_only) errx(2, "usage: load-all LIBRARY [--start-only]");
    if (!dlopen(argv[1], RTLD_LAZY)) errx(2, "%s", dlerror());
    hipError_t error = hipInit(0);
    if (error != hipSuccess) errx(2, "hipInit: %s", hipGetErrorName(error));

    int status = 0;
    if (start_only) {
        print_file("/proc/self/io");
        print_file("/proc/self/status");
    } else {
        status = load_kernels();
    }
    fflush(stdout);
    _Exit(status); // spares the unloading
}
