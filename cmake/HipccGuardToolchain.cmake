# The body of both toolchain files. They list, in _hipcc_guard_languages, the languages whose
# compiler is ROCm's unless the user names another.

set(_hipcc_guard_own "$ENV{CMAKE_TOOLCHAIN_FILE}")
if(_hipcc_guard_own MATCHES "ggml-hip-(linux|windows)\\.cmake$")
  set(_hipcc_guard_own "")
endif()
set(HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE "${_hipcc_guard_own}" CACHE FILEPATH "The user's own toolchain file")
# The user's file may be the one that includes this one.
if(HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE AND NOT _hipcc_guard_is_chainloading)
  set(_hipcc_guard_is_chainloading TRUE)
  include("${HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE}" NO_POLICY_SCOPE)
  unset(_hipcc_guard_is_chainloading)
endif()
unset(_hipcc_guard_own)

cmake_policy(PUSH)
cmake_policy(VERSION 3.21...4.1)

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES
  HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE HIPCC_GUARD_EXECUTABLE HIPCC_GUARD_ROCM HIPCC_GUARD_COMPILER)
list(REMOVE_DUPLICATES CMAKE_TRY_COMPILE_PLATFORM_VARIABLES)

include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardCore.cmake")

# Sets OUT to the ROCm root that the guard's own search finds, given what CMake knows, or to "".
function(_hipcc_guard_find_rocm out)
  set(hints "")
  foreach(root IN ITEMS ${ROCM_PATH} ${CMAKE_HIP_COMPILER_ROCM_ROOT})
    list(APPEND hints "--prefer=${root}")
  endforeach()
  foreach(program IN ITEMS ${CMAKE_HIP_COMPILER} $ENV{HIPCXX} ${HIPCC_GUARD_COMPILER} ${CMAKE_CXX_COMPILER})
    list(APPEND hints "--near=${program}")
  endforeach()
  execute_process(COMMAND "${HIPCC_GUARD_EXECUTABLE}" find-rocm ${hints}
    OUTPUT_VARIABLE root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${out} "${root}" PARENT_SCOPE)
endfunction()

if(NOT DEFINED HIPCC_GUARD_ROCM)
  _hipcc_guard_find_rocm(_hipcc_guard_root)
  set(HIPCC_GUARD_ROCM "${_hipcc_guard_root}" CACHE PATH "The ROCm root that the build uses")
  unset(_hipcc_guard_root)
endif()
_hipcc_guard_offer_rocm()

# Gives CMake the real compiler in place of none, or of a guard whose path holds "hipcc", which it
# refuses. The cache entry is forced, or repeating the configure command would undo that.
function(_hipcc_guard_choose_compiler language variable)
  set(given "${CMAKE_${language}_COMPILER}")
  if(NOT given)
    set(given "$ENV{${variable}}")
  endif()
  if(NOT _HIPCC_GUARD_CHOSEN_${language} AND NOT given MATCHES "(^|[/\\])hip(cc)?-guard(\\.exe)?$"
      AND (given OR NOT language IN_LIST _hipcc_guard_languages))
    return()
  endif()
  _hipcc_guard_find_compiler(compiler)
  # hip-guard stays, so that it also guards the scripts to which the project hands its compiler.
  if(NOT _HIPCC_GUARD_CHOSEN_${language} AND NOT language STREQUAL "C" AND given MATCHES "hip-guard"
      AND (NOT given MATCHES "hipcc" OR _HIPCC_GUARD_KEPT_${language}))
    set(_HIPCC_GUARD_KEPT_${language} TRUE CACHE INTERNAL "")
    set(ENV{HIPCC_GUARD_COMPILER} "${compiler}")
    return()
  endif()
  if(language STREQUAL "C")
    string(REGEX REPLACE "clang\\+\\+([^/]*)$" "clang\\1" compiler "${compiler}")
  endif()
  if(_HIPCC_GUARD_CHOSEN_${language} AND NOT compiler STREQUAL _HIPCC_GUARD_CHOSEN_${language})
    # CMake would empty the cache, toolchain file and all, and go on unguarded.
    message(FATAL_ERROR "HIPCC_GUARD_COMPILER has changed. Configure with --fresh, or in a new folder.")
  endif()
  if(NOT _HIPCC_GUARD_CHOSEN_${language} OR given MATCHES "-guard(\\.exe)?$")
    set(_HIPCC_GUARD_CHOSEN_${language} "${compiler}" CACHE INTERNAL "")
    set(CMAKE_${language}_COMPILER "${compiler}" CACHE FILEPATH "${language} compiler" FORCE)
    set(CMAKE_${language}_COMPILER "${compiler}" PARENT_SCOPE)
  endif()
endfunction()

get_property(_hipcc_guard_is_trial GLOBAL PROPERTY IN_TRY_COMPILE)
if(NOT _hipcc_guard_is_trial)
  _hipcc_guard_choose_compiler(HIP HIPCXX)
  _hipcc_guard_choose_compiler(CXX CXX)
  _hipcc_guard_choose_compiler(C CC)
  hipcc_guard_project()
endif()
unset(_hipcc_guard_is_trial)

cmake_policy(POP)
