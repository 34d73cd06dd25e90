# The version is that of the package inside the installed program.
include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardUnpack.cmake")
_hipcc_guard_unpack(package)
include("${package}/HipccGuardConfigVersion.cmake")
