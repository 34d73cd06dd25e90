// Has hipBLASLt find and launch a kernel for each kind of matrix product, a transform and an extra operation.
// Prints "works" if all did.
#define __HIP_PLATFORM_AMD__
#include <err.h>
#include <hipblaslt/hipblaslt-ext-op.h>
#include <hipblaslt/hipblaslt.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) if (int status = (call)) errx(1, "%s: status %d", #call, status)

struct Types { hipDataType in, out; };
static const Types TYPES[] = {
    {HIP_R_16F, HIP_R_16F}, {HIP_R_16F, HIP_R_32F}, {HIP_R_16BF, HIP_R_16BF},
    {HIP_R_16BF, HIP_R_32F}, {HIP_R_32F, HIP_R_32F}, {HIP_R_8I, HIP_R_32I},
};
enum { N = 256, WORKSPACE = 32 << 20 };
static const float factor = 2;
static hipblasLtHandle_t handle;
static void *matrix, *workspace;

static hipblasLtMatrixLayout_t layout(hipDataType type) {
    hipblasLtMatrixLayout_t made;
    CHECK(hipblasLtMatrixLayoutCreate(&made, type, N, N, N));
    return made;
}

static void multiply(Types types, hipblasOperation_t left, hipblasOperation_t right) {
    bool is_integer = types.in == HIP_R_8I;
    hipblasLtMatmulDesc_t product;
    CHECK(hipblasLtMatmulDescCreate(&product, is_integer ? HIPBLAS_COMPUTE_32I : HIPBLAS_COMPUTE_32F,
                                    is_integer ? HIP_R_32I : HIP_R_32F));
    CHECK(hipblasLtMatmulDescSetAttribute(product, HIPBLASLT_MATMUL_DESC_TRANSA, &left, sizeof left));
    CHECK(hipblasLtMatmulDescSetAttribute(product, HIPBLASLT_MATMUL_DESC_TRANSB, &right, sizeof right));
    hipblasLtMatrixLayout_t in = layout(types.in), out = layout(types.out);
    CHECK(hipblasLtMatmul(handle, product, &factor, matrix, in, matrix, in, &factor, matrix, out, matrix, out, nullptr,
                          workspace, WORKSPACE, nullptr));
}

int main() {
    CHECK(hipblasLtCreate(&handle));
    CHECK(hipMalloc(&matrix, 4 * N * N));
    CHECK(hipMalloc(&workspace, WORKSPACE));
    for (Types types : TYPES)
        for (hipblasOperation_t left : {HIPBLAS_OP_N, HIPBLAS_OP_T})
            for (hipblasOperation_t right : {HIPBLAS_OP_N, HIPBLAS_OP_T}) multiply(types, left, right);

    hipblasLtMatrixTransformDesc_t transform;
    hipblasLtMatrixLayout_t floats = layout(HIP_R_32F);
    CHECK(hipblasLtMatrixTransformDescCreate(&transform, HIP_R_32F));
    CHECK(hipblasLtMatrixTransform(handle, transform, &factor, matrix, floats, &factor, matrix, floats, matrix, floats,
                                   nullptr));
    CHECK(hipblasltExtSoftmax(HIP_R_32F, 16, 16, 1, matrix, matrix, nullptr));
    CHECK(hipDeviceSynchronize());
    puts("works");
    fflush(stdout);
    _Exit(0);
}
