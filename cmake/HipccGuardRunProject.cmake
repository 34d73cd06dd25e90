# What project() includes once `hipcc-guard run` has configured a folder. It guards every target, and chooses nothing:
# the compilers and ROCm are those that the project finds without it.
include_guard(GLOBAL)

# Other generators ignore launchers. Their compiles are guarded only if they go through hipcc or PATH.
if(NOT CMAKE_GENERATOR MATCHES "Ninja|Make")
  return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.21...4.1)

# Sets the variable NAME of the environment back to its real folder, if it leads into a folder of the
# shims that `run` has made.
function(_hipcc_guard_restore_variable name)
  if("$ENV{${name}}" MATCHES "^(.*[/\\]links-[0-9a-f]+)[/\\]bin(.*)$")
    set(rest "${CMAKE_MATCH_2}")
    file(READ "${CMAKE_MATCH_1}/real-folder" real)
    set(ENV{${name}} "${real}${rest}")
  endif()
endfunction()

# Hides those shims from this configure. A launcher does their work, so the cache and
# compile_commands.json can name the real compilers.
function(_hipcc_guard_hide_shims)
  set(separator ":")
  if(CMAKE_HOST_WIN32)
    set(separator ";")
  endif()
  string(REGEX REPLACE "[^${separator}]*[/\\]links-[0-9a-f]+[/\\]bin${separator}" "" path "$ENV{PATH}")
  set(ENV{PATH} "${path}")
  # This variable shows that the user had set no HIP_CLANG_PATH.
  if(DEFINED ENV{HIPCC_GUARD_OWNS_CLANG_PATH})
    unset(ENV{HIP_CLANG_PATH})
  endif()
  foreach(name IN ITEMS HIP_CLANG_PATH HIPCXX CXX)
    _hipcc_guard_restore_variable(${name})
  endforeach()
endfunction()

_hipcc_guard_hide_shims()
cmake_policy(POP)

if(NOT "$ENV{HIPCC_GUARD_ROCM}" STREQUAL "")
  set(HIPCC_GUARD_ROCM "$ENV{HIPCC_GUARD_ROCM}" CACHE PATH "The ROCm root that the build uses")
endif()
include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardCore.cmake")
hipcc_guard_project()
