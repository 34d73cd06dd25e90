# A project that knows nothing of hipcc-guard, and needs no ROCm: a library with GPU code for six
# architectures, and a standalone kernel. scripts/demo builds it with and without the guard.
cmake_minimum_required(VERSION 3.21)
project(example CXX)

set(
  hip_flags
  -x
  hip
  -O3
  -nogpuinc
  -nogpulib
  --offload-arch=gfx90a,gfx942,gfx1030,gfx1100,gfx1101,gfx1102
)

add_library(filters SHARED kernels/filters.cpp)
target_compile_options(filters PRIVATE ${hip_flags})

add_custom_command(
  OUTPUT scale.hsaco
  COMMAND
    "${CMAKE_CXX_COMPILER}" ${hip_flags} --cuda-device-only -MD -MF scale.d
    "${CMAKE_CURRENT_SOURCE_DIR}/kernels/scale.hip" -o "${CMAKE_CURRENT_BINARY_DIR}/scale.hsaco"
  DEPENDS kernels/scale.hip
  DEPFILE scale.d
  VERBATIM
)
add_custom_target(kernels ALL DEPENDS scale.hsaco)
