// As much of hip_runtime.h as these kernels need.
#pragma once
#define __global__ __attribute__((global))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
__attribute__((device)) inline unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }
