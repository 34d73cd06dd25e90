// Has rocBLAS find and launch a kernel for each kind of matrix product, and one of its own. Prints "works" if all did.
#define __HIP_PLATFORM_AMD__
#include <err.h>
#include <hip/hip_runtime_api.h>
#include <rocblas/rocblas.h>
#include <stdio.h>
#include <stdlib.h>

#define TYPE(name) rocblas_datatype_##name
static const struct { rocblas_datatype in, out, compute; } TYPES[] = {
    {TYPE(f16_r), TYPE(f16_r), TYPE(f16_r)},  {TYPE(f16_r), TYPE(f16_r), TYPE(f32_r)},
    {TYPE(f16_r), TYPE(f32_r), TYPE(f32_r)},  {TYPE(bf16_r), TYPE(bf16_r), TYPE(f32_r)},
    {TYPE(bf16_r), TYPE(f32_r), TYPE(f32_r)}, {TYPE(i8_r), TYPE(i32_r), TYPE(i32_r)},
    {TYPE(f32_r), TYPE(f32_r), TYPE(f32_r)},  {TYPE(f64_r), TYPE(f64_r), TYPE(f64_r)},
    {TYPE(f32_c), TYPE(f32_c), TYPE(f32_c)},  {TYPE(f64_c), TYPE(f64_c), TYPE(f64_c)},
};
static const rocblas_operation OPERATIONS[] = {
    rocblas_operation_none, rocblas_operation_transpose, rocblas_operation_conjugate_transpose};
// A long, thin product is split up, and so needs the helper kernels too. No kernel runs, so no memory is touched.
static const struct { int side, depth; } SHAPES[] = {{256, 256}, {64, 1 << 16}};
enum { N = 256 };

int main(void) {
    rocblas_handle handle;
    void *matrix;
    if (rocblas_create_handle(&handle) || hipMalloc(&matrix, 16 * N * N)) errx(1, "no device");
    // Not zero in any type, since rocBLAS takes a short cut for that.
    const unsigned long factor[2] = {0x3C003C003C003C00, 0x3C003C003C003C00};
    if (rocblas_sscal(handle, N, (const float *)factor, matrix, 1)) errx(1, "scal failed");
    for (int type = 0; type < sizeof TYPES / sizeof *TYPES; type++) {
        rocblas_datatype in = TYPES[type].in, out = TYPES[type].out;
        for (int variant = 0; variant < 18; variant++) {
            int side = SHAPES[variant / 9].side, depth = SHAPES[variant / 9].depth;
            rocblas_status status = rocblas_gemm_ex(
                handle, OPERATIONS[variant / 3 % 3], OPERATIONS[variant % 3], side, side, depth, factor, matrix, in,
                depth, matrix, in, depth, factor, matrix, out, side, matrix, out, side, TYPES[type].compute,
                rocblas_gemm_algo_standard, 0, 0);
            if (status) errx(1, "gemm %d/%d: %s", type, variant, rocblas_status_to_string(status));
        }
    }
    if (hipDeviceSynchronize()) errx(1, "a kernel failed");
    puts("works");
    fflush(stdout);
    _Exit(0);
}
