# Guards a CMake project that ExternalProject_Add builds, if it is given the HIP compiler. This is
# one of the edits of HipccGuardCommands.cmake, and sees its variables.

function(_hipcc_guard_reach_external_project)
  if(NOT has_OUTPUT OR has_APPEND OR NOT output MATCHES "([^/]+)-configure$")
    return()
  endif()
  set(target "${CMAKE_MATCH_1}")
  if(NOT TARGET "${target}")
    return()
  endif()
  set(given "")
  foreach(
    option
    IN
    ITEMS CMAKE_ARGS CMAKE_CACHE_ARGS CMAKE_CACHE_DEFAULT_ARGS CONFIGURE_COMMAND BUILD_COMMAND
  )
    get_property(value TARGET "${target}" PROPERTY _EP_${option})
    string(APPEND given "${value};")
  endforeach()
  set(position -1)
  if(CMAKE_HIP_COMPILER)
    string(FIND "${given}" "=${CMAKE_HIP_COMPILER};" position)
  endif()
  if(position EQUAL -1 AND NOT given MATCHES "CMAKE_HIP_COMPILER|HIPCXX=|(hipcc|amdclang\\+\\+)(\\.[a-z]+)?;|ggml-hip-")
    return()
  endif()

  _hipcc_guard_write_external_file(file)
  get_property(is_logged TARGET "${target}" PROPERTY _EP_LOG_CONFIGURE)
  get_property(own_command TARGET "${target}" PROPERTY _EP_CONFIGURE_COMMAND)
  get_property(has_own_command TARGET "${target}" PROPERTY _EP_CONFIGURE_COMMAND SET)
  set(is_reached FALSE)
  foreach(number RANGE 1 ${lines})
    if(line_${number} STREQUAL "" OR (has_own_command AND NOT own_command MATCHES "cmake(\\.exe)?;"))
      continue()
    endif()
    string(REGEX REPLACE "\\..*" "" first "${line_${number}}")
    math(EXPR second "${first} + 1")
    math(EXPR third "${first} + 2")
    set(mode "${_hipcc_guard_word_${second}} ${_hipcc_guard_word_${third}}")
    _hipcc_guard_kind_of_program(kind "${_hipcc_guard_word_${first}}")
    if(
      NOT kind STREQUAL "cmake"
      OR mode MATCHES "^--(build|install|workflow)"
      OR (mode MATCHES "^-E " AND NOT mode MATCHES "^-E (env|chdir)$")
    )
      continue()
    elseif(NOT is_logged AND NOT mode MATCHES "^-[EP] ")
      # At the end, so that the script sees every variable that the command sets.
      string(REGEX REPLACE ".*;([0-9]+)\\.[0-9]+$" "\\1" last ";${line_${number}}")
      math(EXPR after "${last} + 1")
      cmake_path(REPLACE_FILENAME file enter.cmake OUTPUT_VARIABLE script)
      list(APPEND _hipcc_guard_before_${after} -C "${script}")
      _hipcc_guard_keep_edits(_hipcc_guard_before_${after})
      set(is_reached TRUE)
    elseif(NOT given MATCHES "CMAKE_TOOLCHAIN_FILE|--toolchain" AND "$ENV{CMAKE_TOOLCHAIN_FILE}" STREQUAL "")
      # CMake runs from a script or behind a launcher, where only the environment reaches it.
      set(_hipcc_guard_before_${first} "${CMAKE_COMMAND}" -E env "CMAKE_TOOLCHAIN_FILE=${file}")
      _hipcc_guard_keep_edits(_hipcc_guard_before_${first})
      set(is_reached TRUE)
    endif()
  endforeach()

  if(is_reached)
    math(EXPR end "${_hipcc_guard_last} + 1")
    list(APPEND _hipcc_guard_before_${end} DEPENDS "${file}")
    _hipcc_guard_keep_edits(_hipcc_guard_before_${end})
  elseif(NOT "${given}$ENV{CMAKE_TOOLCHAIN_FILE}" MATCHES "ggml-hip-|hip-guard|external\\.cmake")
    message(
      NOTICE
      "hipcc-guard: the external project ${target} may compile HIP, and is not guarded. "
      "Make hip-guard its compiler, or give its CMake -DCMAKE_PROJECT_INCLUDE=${file}"
    )
  endif()
endfunction()

# Sets OUT to a file that guards another project with this one's settings. Its date changes with them.
# Beside it goes enter.cmake, which leads a project to it when given with -C.
function(_hipcc_guard_write_external_file out)
  set(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  set(text "if(CMAKE_TOOLCHAIN_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)\n")
  string(APPEND text "  include([==[${here}/HipccGuardProjectToolchain.cmake]==] NO_POLICY_SCOPE)\nendif()\n")
  string(
    APPEND text
    "set(_HIPCC_GUARD_COMPILERS_OWN_ROCM [==[${_HIPCC_GUARD_COMPILERS_OWN_ROCM}]==] CACHE INTERNAL \"\")\n"
  )
  get_property(settings GLOBAL PROPERTY _HIPCC_GUARD_SETTINGS)
  foreach(
    name
    IN
    ITEMS EXECUTABLE ${settings} RECORD ROCM COMPILER
  )
    string(APPEND text "set(HIPCC_GUARD_${name} [==[${HIPCC_GUARD_${name}}]==] CACHE STRING \"\" FORCE)\n")
  endforeach()
  string(APPEND text "include([==[${here}/HipccGuardCore.cmake]==])\n")
  get_property(offers_rocm GLOBAL PROPERTY _HIPCC_GUARD_OFFERS_ROCM)
  if(offers_rocm)
    string(APPEND text "_hipcc_guard_offer_rocm()\n")
  endif()
  if(HIPCC_GUARD_COMPILER)
    string(APPEND text "set(ENV{HIPCC_GUARD_COMPILER} \"\${HIPCC_GUARD_COMPILER}\")\n")
  endif()
  string(APPEND text "hipcc_guard_project()\n")
  set(file "${CMAKE_BINARY_DIR}/CMakeFiles/hipcc-guard/external.cmake")
  file(CONFIGURE OUTPUT "${file}" CONTENT "@text@" @ONLY)
  set(text "include([==[${here}/HipccGuardSlots.cmake]==])\n_hipcc_guard_enter_project([==[${file}]==])\n")
  file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/CMakeFiles/hipcc-guard/enter.cmake" CONTENT "@text@" @ONLY)
  set(${out} "${file}" PARENT_SCOPE)
endfunction()
