# find_package(HipccGuard) after `pip install`. CMake looks here because the prefix's bin is on PATH.
include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardUnpack.cmake")
_hipcc_guard_unpack(_hipcc_guard_package)
include("${_hipcc_guard_package}/HipccGuardConfig.cmake")
unset(_hipcc_guard_package)
