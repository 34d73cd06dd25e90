#include "gpu.h"
#ifdef __HIP_DEVICE_COMPILE__
#include "factor.h"
#endif

extern "C" __global__ void scale(float *values) { values[thread_index()] *= FACTOR; }
