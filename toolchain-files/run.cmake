# The toolchain file that `hipcc-guard run` gives to a fresh CMake configure. It guards every target,
# and chooses nothing: the compilers and ROCm are those that the project finds without it.

set(HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE "$ENV{HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE}"
  CACHE FILEPATH "The user's own toolchain file")
if(HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE)
  include("${HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE}" NO_POLICY_SCOPE)
endif()
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE HIPCC_GUARD_EXECUTABLE)
list(REMOVE_DUPLICATES CMAKE_TRY_COMPILE_PLATFORM_VARIABLES)

# Other generators ignore launchers. Their compiles are guarded only if they go through hipcc or PATH.
if(CMAKE_GENERATOR MATCHES "Ninja|Make")
  if(NOT "$ENV{HIPCC_GUARD_ROCM}" STREQUAL "")
    set(HIPCC_GUARD_ROCM "$ENV{HIPCC_GUARD_ROCM}" CACHE PATH "The ROCm root that the build uses")
  endif()
  include("${CMAKE_CURRENT_LIST_DIR}/../HipccGuardCore.cmake")
  hipcc_guard_project()
endif()
