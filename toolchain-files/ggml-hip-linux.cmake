# Guards an unchanged llama.cpp, or any other HIP project, on Linux:
#
#   cmake -B build -DGGML_HIP=ON -DGPU_TARGETS=gfx1100 --toolchain ggml-hip-linux.cmake
#
# Your compilers, launchers and ccache stay as they are. A toolchain file of your own goes into
# HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE. docs/cmake.md has the settings.

# ggml compiles its GPU code as language HIP here, or as C++ if the C++ compiler is hipcc.
set(_hipcc_guard_needs_clang_for_host FALSE)

# This folder is inside the package once installed, and beside it in the source tree.
include("${CMAKE_CURRENT_LIST_DIR}/../HipccGuardToolchain.cmake" OPTIONAL RESULT_VARIABLE _hipcc_guard_found)
if(NOT _hipcc_guard_found)
  include("${CMAKE_CURRENT_LIST_DIR}/../cmake/HipccGuardToolchain.cmake")
endif()
