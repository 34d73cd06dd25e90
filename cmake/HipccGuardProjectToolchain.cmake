# Reads the toolchain file that would have been read if the guard's were not in its place: the user's, or else one that
# the project sets unless it is given one.
#
# By now the project has passed over its own. So its start is tried twice, with and without a toolchain file, and
# whatever it sets differently without one is set here too.
include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardSlots.cmake")
cmake_policy(PUSH)
cmake_policy(VERSION 3.21...4.1)

# Configures the project in FOLDER up to its first project(), with this build's cache, and with the toolchain file
# only if KIND is "with". Sets OUT to the names of what it has set, or to "" if it did not get there.
function(_hipcc_guard_try_project_start out folder kind)
  set(cache "")
  get_cmake_property(names CACHE_VARIABLES)
  list(REMOVE_ITEM names CMAKE_TOOLCHAIN_FILE)
  foreach(name IN LISTS names)
    get_property(type CACHE "${name}" PROPERTY TYPE)
    if(NOT type MATCHES "INTERNAL|STATIC")
      string(APPEND cache "set([=======[${name}]=======] [=======[$CACHE{${name}}]=======] CACHE STRING \"\")\n")
    endif()
  endforeach()
  if(kind STREQUAL "with")
    string(APPEND cache "set(CMAKE_TOOLCHAIN_FILE [=======[${CMAKE_TOOLCHAIN_FILE}]=======] CACHE FILEPATH \"\")\n")
  endif()
  file(REMOVE_RECURSE "${folder}/${kind}" "${folder}/build/CMakeCache.txt")
  file(WRITE "${folder}/cache.cmake" "${cache}")
  execute_process(
    OUTPUT_QUIET
    ERROR_QUIET
    COMMAND
      "${CMAKE_COMMAND}" -E env --unset=CMAKE_TOOLCHAIN_FILE "${CMAKE_COMMAND}" -S "${CMAKE_SOURCE_DIR}" -B
      "${folder}/build" -G "${CMAKE_GENERATOR}" -C "${folder}/cache.cmake"
      "-DCMAKE_PROJECT_${PROJECT_NAME}_INCLUDE_BEFORE=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/HipccGuardProjectTrial.cmake"
      "-D_hipcc_guard_results=${folder}/${kind}" -D_hipcc_guard_is_start_trial=TRUE
  )
  set(names "")
  if(EXISTS "${folder}/${kind}/names")
    file(READ "${folder}/${kind}/names" names)
  endif()
  set(${out} "${names}" PARENT_SCOPE)
endfunction()

function(_hipcc_guard_make_up_for_project_start)
  set(_folder "${CMAKE_BINARY_DIR}/CMakeFiles/hipcc-guard/start")
  _hipcc_guard_try_project_start(_with "${_folder}" with)
  _hipcc_guard_try_project_start(_without "${_folder}" without)
  if(NOT _with OR NOT _without)
    message(
      FATAL_ERROR
      "hipcc-guard: ${CMAKE_SOURCE_DIR} may choose a toolchain file of its own, and a trial did not "
      "tell which. Name that file in HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE, or use `hipcc-guard run` in place of "
      "--toolchain."
    )
  endif()
  set(_names ${_with} ${_without})
  list(REMOVE_DUPLICATES _names)
  foreach(_name IN LISTS _names)
    string(MD5 _digest "${_name}")
    foreach(_kind IN ITEMS with without)
      set(_value_${_kind} "")
      if(_name IN_LIST _${_kind})
        file(READ "${_folder}/${_kind}/${_digest}" _value_${_kind})
      endif()
    endforeach()
    if(_value_with STREQUAL _value_without)
      continue()
    elseif(_name MATCHES "^property\\.(.+)$")
      set_property(DIRECTORY PROPERTY ${CMAKE_MATCH_1} "${_value_without}")
    elseif(NOT _name STREQUAL "CMAKE_TOOLCHAIN_FILE")
      set("${_name}" "${_value_without}" PARENT_SCOPE)
    elseif(NOT _value_without STREQUAL "")
      # CMake looks for it in the build folder first.
      get_filename_component(_file "${_value_without}" ABSOLUTE BASE_DIR "${_folder}/build")
      if(NOT EXISTS "${_file}")
        get_filename_component(_file "${_value_without}" ABSOLUTE BASE_DIR "${CMAKE_SOURCE_DIR}")
      endif()
      message(STATUS "hipcc-guard: reading the project's own toolchain file, ${_file}")
      set(HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE "${_file}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

# CMake reads a toolchain file more than once. Where the guard's is not the one it was given, no other was passed over.
get_property(_hipcc_guard_is_trial GLOBAL PROPERTY IN_TRY_COMPILE)
if(
  NOT _hipcc_guard_is_trial
  AND NOT _hipcc_guard_is_start_trial
  AND NOT _hipcc_guard_has_tried_start
  AND NOT HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE
  AND CMAKE_TOOLCHAIN_FILE MATCHES "ggml-hip-[a-z]+\\.cmake$|/hipcc-guard/external\\.cmake$"
)
  set(_hipcc_guard_has_tried_start TRUE)
  _hipcc_guard_mentioned_by_project(_hipcc_guard_mentioned CMAKE_TOOLCHAIN_FILE)
  if(_hipcc_guard_mentioned)
    _hipcc_guard_make_up_for_project_start()
  endif()
endif()
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE)
list(REMOVE_DUPLICATES CMAKE_TRY_COMPILE_PLATFORM_VARIABLES)
cmake_policy(POP)

# That file may be the one that includes the guard's.
if(HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE AND NOT _hipcc_guard_is_chainloading)
  set(_hipcc_guard_is_chainloading TRUE)
  include("${HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE}" NO_POLICY_SCOPE)
  unset(_hipcc_guard_is_chainloading)
endif()
