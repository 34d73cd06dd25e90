# The body of both toolchain files. They say, in _hipcc_guard_needs_clang_for_host, whether C and C++ get ROCm's clang
# unless the user names another compiler.

set(_hipcc_guard_own "$ENV{CMAKE_TOOLCHAIN_FILE}")
if(_hipcc_guard_own MATCHES "ggml-hip-(linux|windows)\\.cmake$")
  set(_hipcc_guard_own "")
endif()
set(HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE "${_hipcc_guard_own}" CACHE FILEPATH "The user's own toolchain file")
unset(_hipcc_guard_own)
include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardProjectToolchain.cmake" NO_POLICY_SCOPE)

cmake_policy(PUSH)
cmake_policy(VERSION 3.21...4.1)

list(
  APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES
  HIPCC_GUARD_EXECUTABLE
  HIPCC_GUARD_ROCM
  HIPCC_GUARD_COMPILER
  _HIPCC_GUARD_COMPILERS_OWN_ROCM
)
list(REMOVE_DUPLICATES CMAKE_TRY_COMPILE_PLATFORM_VARIABLES)

include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardCore.cmake")

# Sets OUT to the compiler that HIP would have without the guard, as far as that is known before the project goes on.
function(_hipcc_guard_bare_compiler out)
  set(given ${CMAKE_HIP_COMPILER} $ENV{HIPCXX})
  if(given)
    list(GET given 0 given)
    get_filename_component(given "${given}" PROGRAM)
    set(${out} "${given}" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND hipconfig --hipclangpath OUTPUT_VARIABLE folders ERROR_QUIET)
  foreach(other IN ITEMS ${CMAKE_CXX_COMPILER} $ENV{CXX} ${CMAKE_C_COMPILER} $ENV{CC})
    get_filename_component(other "${other}" PROGRAM)
    cmake_path(GET other PARENT_PATH folder)
    list(APPEND folders "${folder}")
  endforeach()
  find_program(_hipcc_guard_clang clang++ PATHS ${folders} NO_DEFAULT_PATH NO_CACHE)
  find_program(_hipcc_guard_clang clang++ NO_CACHE)
  set(${out} "${_hipcc_guard_clang}" PARENT_SCOPE)
endfunction()

# Chooses the ROCm root: one that the user names, or else the one that the compiler finds by itself, or else any.
function(_hipcc_guard_find_rocm)
  _hipcc_guard_bare_compiler(compiler)
  set(own "")
  if(compiler AND NOT HIPCC_GUARD_COMPILER AND "$ENV{HIPCC_GUARD_COMPILER}" STREQUAL "")
    execute_process(
      COMMAND "${CMAKE_COMMAND}" -E env --unset=ROCM_PATH --unset=HIP_PATH "${compiler}" -v -print-targets
      OUTPUT_QUIET
      ERROR_VARIABLE said
    )
    if(said MATCHES "Found HIP installation: *([^,\n]+), version")
      cmake_path(SET own NORMALIZE "${CMAKE_MATCH_1}/")
      string(REGEX REPLACE "(.)/$" "\\1" own "${own}")
    endif()
  endif()
  set(_HIPCC_GUARD_COMPILERS_OWN_ROCM "${own}" CACHE INTERNAL "")

  if(DEFINED HIPCC_GUARD_ROCM OR NOT "$ENV{HIPCC_GUARD_ROCM}" STREQUAL "" OR (ROCM_PATH AND NOT ROCM_PATH STREQUAL own))
    set(_HIPCC_GUARD_ROCM_IS_A_SETTING TRUE CACHE INTERNAL "")
  endif()

  set(hints "")
  foreach(
    root
    IN
    ITEMS ${ROCM_PATH} ${CMAKE_HIP_COMPILER_ROCM_ROOT} $ENV{ROCM_PATH} $ENV{HIP_PATH} ${own}
  )
    list(APPEND hints "--prefer=${root}")
  endforeach()
  foreach(program IN ITEMS ${CMAKE_HIP_COMPILER} $ENV{HIPCXX} ${HIPCC_GUARD_COMPILER} ${CMAKE_CXX_COMPILER})
    list(APPEND hints "--near=${program}")
  endforeach()
  execute_process(
    COMMAND "${HIPCC_GUARD_EXECUTABLE}" find-rocm ${hints}
    OUTPUT_VARIABLE root
    OUTPUT_STRIP_TRAILING_WHITESPACE
    ERROR_QUIET
  )
  set(HIPCC_GUARD_ROCM "${root}" CACHE PATH "The ROCm root that the build uses")
endfunction()

get_property(_hipcc_guard_is_trial GLOBAL PROPERTY IN_TRY_COMPILE)
if(NOT _hipcc_guard_is_trial AND NOT DEFINED _HIPCC_GUARD_COMPILERS_OWN_ROCM)
  _hipcc_guard_find_rocm()
endif()
_hipcc_guard_offer_rocm()

# Sets OUT to whether COMPILER would compile HIP with this build's flags.
function(_hipcc_guard_compiles_hip out compiler)
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_HIP_FLAGS} ${CMAKE_HIP_FLAGS_INIT} $ENV{HIPFLAGS}")
  execute_process(
    COMMAND "${compiler}" ${flags} "-###" --offload-arch=gfx900 -c -x hip "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    OUTPUT_QUIET
    ERROR_VARIABLE said
    RESULT_VARIABLE status
  )
  if(status EQUAL 0 AND NOT said MATCHES "error: ")
    set(${out} TRUE PARENT_SCOPE)
  else()
    set(${out} FALSE PARENT_SCOPE)
  endif()
endfunction()

# CMake searches for the HIP compiler as it always does, and the project may still name one. The guard's is put among
# the names that CMake tries only if that search would find none that works.
function(_hipcc_guard_offer_hip_compiler)
  if(CMAKE_HIP_COMPILER OR NOT "$ENV{HIPCXX}" STREQUAL "" OR CMAKE_HIP_COMPILER_NAMES)
    return()
  endif()
  if(HIPCC_GUARD_COMPILER OR _HIPCC_GUARD_ROCM_IS_A_SETTING OR NOT "$ENV{HIPCC_GUARD_COMPILER}" STREQUAL "")
    _hipcc_guard_choose_compiler(HIP HIPCXX TRUE)
    set(CMAKE_HIP_COMPILER "${CMAKE_HIP_COMPILER}" PARENT_SCOPE)
    return()
  endif()
  _hipcc_guard_bare_compiler(likeliest)
  _hipcc_guard_compiles_hip(bare_works "${likeliest}")
  if(NOT bare_works)
    _hipcc_guard_search_compiler(found error)
    _hipcc_guard_compiles_hip(found_works "${found}")
    if(found AND NOT likeliest)
      set(CMAKE_HIP_COMPILER_NAMES clang++ "${found}" PARENT_SCOPE)
      set(likeliest "${found}")
    elseif(found_works)
      set(CMAKE_HIP_COMPILER_NAMES "${found}" PARENT_SCOPE)
      set(likeliest "${found}")
    endif()
  endif()

  # A project may hand the compiler on without enabling HIP itself.
  set(reads "[$]{CMAKE_HIP_COMPILER")
  _hipcc_guard_mentioned_by_project(mentioned SUBDIRECTORIES "${reads}" "[( ]CMAKE_HIP_COMPILER" "{HIPCXX")
  if(likeliest AND mentioned STREQUAL reads)
    set(CMAKE_HIP_COMPILER "${likeliest}" CACHE FILEPATH "HIP compiler")
  endif()
endfunction()

# Gives CMake the real compiler in place of a guard whose path holds "hipcc", which it refuses, and in place of none
# if IS_NEEDED. The cache entry is forced, or repeating the configure command would undo that.
function(_hipcc_guard_choose_compiler language variable is_needed)
  set(given "${CMAKE_${language}_COMPILER}")
  if(NOT given)
    set(given "$ENV{${variable}}")
  endif()
  if(
    NOT _HIPCC_GUARD_CHOSEN_${language}
    AND NOT given MATCHES "(^|[/\\])hip(cc)?-guard(\\.exe)?$"
    AND (given OR NOT is_needed)
  )
    return()
  endif()
  _hipcc_guard_find_compiler(compiler)
  # hip-guard stays, so that it also guards the scripts to which the project hands its compiler.
  if(
    NOT _HIPCC_GUARD_CHOSEN_${language}
    AND NOT language STREQUAL "C"
    AND given MATCHES "hip-guard"
    AND (NOT given MATCHES "hipcc" OR _HIPCC_GUARD_KEPT_${language})
  )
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

if(NOT _hipcc_guard_is_trial)
  _hipcc_guard_choose_compiler(HIP HIPCXX FALSE)
  _hipcc_guard_choose_compiler(CXX CXX ${_hipcc_guard_needs_clang_for_host})
  _hipcc_guard_choose_compiler(C CC ${_hipcc_guard_needs_clang_for_host})
  _hipcc_guard_offer_hip_compiler()
  hipcc_guard_project()
endif()
unset(_hipcc_guard_is_trial)

cmake_policy(POP)
