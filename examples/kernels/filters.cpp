// One kernel for each type and width, as in a real library of templates.
#include "gpu.h"

template <class T, int Width> __global__ void filter(const T *in, const T *weights, T *out) {
    T sum = 0;
#pragma unroll
    for (int tap = 0; tap < Width; tap++) sum += in[thread_index() + tap] * weights[tap];
    out[thread_index()] = sum;
}

template <class T, int Width> const void *kernel_for(int width) {
    if constexpr (Width > 1)
        if (width < Width) return kernel_for<T, Width - 1>(width);
    return (const void *)filter<T, Width>;
}

const void *filter_kernel(int width, bool is_double) {
    return is_double ? kernel_for<double, 32>(width) : kernel_for<float, 32>(width);
}
