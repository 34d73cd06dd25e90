// Each side of the compile reads a header of its own, and a macro makes one side fail.
#include "common.h"
#ifdef __HIP_DEVICE_COMPILE__
#include "device.h"
#else
#include "host.h"
#endif
#ifdef __gfx906__
#include "gfx906.h"
#endif

struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
__attribute__((global)) void kernel(int *out) { *out = VALUE; }
