# Finds the guard, fixes its settings, and puts it in front of targets. Shared by the package and
# the toolchain files.
if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "hipcc-guard needs CMake 3.21 or later")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.21...4.1)

foreach(
  _hipcc_guard_name
  IN
  ITEMS Intercept Programs Commands Depfile External FindHip Rocm
)
  include("${CMAKE_CURRENT_LIST_DIR}/HipccGuard${_hipcc_guard_name}.cmake")
endforeach()

if(NOT HIPCC_GUARD_EXECUTABLE)
  set(_hipcc_guard_hints "")
  # `hipcc-guard cmake-dir` leaves its own path here.
  if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/program.txt")
    file(READ "${CMAKE_CURRENT_LIST_DIR}/program.txt" _hipcc_guard_program)
  endif()
  foreach(_hipcc_guard_path IN ITEMS "${_hipcc_guard_program}" "${CMAKE_HIP_COMPILER}" "$ENV{HIPCXX}")
    if(_hipcc_guard_path MATCHES "^(.+)[/\\](hip|hipcc)-guard[^/\\]*$")
      list(APPEND _hipcc_guard_hints "${CMAKE_MATCH_1}")
    endif()
  endforeach()
  find_program(
    HIPCC_GUARD_EXECUTABLE
    hipcc-guard
    HINTS ${_hipcc_guard_hints}
    PATHS
    ENV PATH
    DOC "The hipcc-guard program"
    NO_DEFAULT_PATH
    NO_CMAKE_FIND_ROOT_PATH
  )
  if(NOT HIPCC_GUARD_EXECUTABLE)
    message(FATAL_ERROR "hipcc-guard is not on PATH. Install it, or set HIPCC_GUARD_EXECUTABLE.")
  endif()
endif()

# The settings that every command is given. A test holds them against src/wrapper/settings.rs.
set(
  _hipcc_guard_settings
  COMPRESS
  LEVEL
  BUNDLE_VERSION
  DEPS
  SPLIT
  JOBS
  TWINS
)
set_property(GLOBAL PROPERTY _HIPCC_GUARD_SETTINGS ${_hipcc_guard_settings})

# The environment counts at the first configure only. From then on these are cache entries.
foreach(_hipcc_guard_name IN LISTS _hipcc_guard_settings)
  set(
    HIPCC_GUARD_${_hipcc_guard_name}
    "$ENV{HIPCC_GUARD_${_hipcc_guard_name}}"
    CACHE STRING
    "A setting of hipcc-guard; empty leaves the choice to it"
  )
endforeach()
set(
  HIPCC_GUARD_RECORD
  "$ENV{HIPCC_GUARD_RECORD}"
  CACHE FILEPATH
  "A file to which hipcc-guard appends a line for each command"
)
unset(_hipcc_guard_settings)
unset(_hipcc_guard_name)
unset(_hipcc_guard_path)
unset(_hipcc_guard_hints)
unset(_hipcc_guard_program)

# Sets OUT to the guard and its flags. Every setting is given, so the build's environment has no say.
function(hipcc_guard_command out)
  set(command "${HIPCC_GUARD_EXECUTABLE}")
  get_property(settings GLOBAL PROPERTY _HIPCC_GUARD_SETTINGS)
  foreach(name IN LISTS settings)
    string(TOLOWER "--guard-${name}=${HIPCC_GUARD_${name}}" flag)
    string(REPLACE "_" "-" flag "${flag}")
    string(REGEX REPLACE "=$" "=auto" flag "${flag}")
    list(APPEND command "${flag}")
  endforeach()
  _hipcc_guard_root_to_name(root)
  list(APPEND command "--guard-rocm=${root}")
  # A record changes no output, so without this entry the build's environment may ask for one.
  if(HIPCC_GUARD_RECORD)
    get_filename_component(record "${HIPCC_GUARD_RECORD}" ABSOLUTE BASE_DIR "${CMAKE_BINARY_DIR}")
    list(APPEND command "--guard-record=${record}")
  endif()
  if(HIPCC_GUARD_COMPILER AND "${CMAKE_HIP_COMPILER};${CMAKE_CXX_COMPILER};" MATCHES "hip-guard(\\.exe)?;")
    list(APPEND command "--guard-compiler=${HIPCC_GUARD_COMPILER}")
  endif()
  set(${out} "${command}" PARENT_SCOPE)
endfunction()

# Sets OUT to the compiler that hip-guard would stand in for. If there is none, ERROR says why.
function(_hipcc_guard_search_compiler out error)
  if(NOT HIPCC_GUARD_COMPILER)
    set(HIPCC_GUARD_COMPILER "$ENV{HIPCC_GUARD_COMPILER}")
  endif()
  execute_process(
    COMMAND
      "${CMAKE_COMMAND}" -E env "HIPCC_GUARD_COMPILER=${HIPCC_GUARD_COMPILER}" "HIPCC_GUARD_ROCM=${HIPCC_GUARD_ROCM}"
      "${HIPCC_GUARD_EXECUTABLE}" find-compiler
    OUTPUT_VARIABLE found
    OUTPUT_STRIP_TRAILING_WHITESPACE
    ERROR_VARIABLE said
  )
  if(CMAKE_HOST_WIN32)
    file(TO_CMAKE_PATH "${found}" found)
  endif()
  set(${out} "${found}" PARENT_SCOPE)
  set(${error} "${said}" PARENT_SCOPE)
endfunction()

# The same, but it stops if there is none, and keeps the answer for the build.
function(_hipcc_guard_find_compiler out)
  _hipcc_guard_search_compiler(compiler error)
  if(NOT compiler)
    message(FATAL_ERROR "${error}")
  endif()
  set(HIPCC_GUARD_COMPILER "${compiler}" CACHE STRING "The real compiler behind hipcc-guard" FORCE)
  set(${out} "${compiler}" PARENT_SCOPE)
endfunction()

# Sets OUT to a command as text for a shell.
function(_hipcc_guard_shell_text out)
  set(text "")
  foreach(word IN LISTS ARGN)
    if(NOT word MATCHES "^[-A-Za-z0-9_=./:+]+$")
      if(NOT CMAKE_HOST_WIN32)
        string(REGEX REPLACE "([\\\\\"`$])" "\\\\\\1" word "${word}")
      endif()
      set(word "\"${word}\"")
    endif()
    string(APPEND text "${word} ")
  endforeach()
  set(${out} "${text}" PARENT_SCOPE)
endfunction()

# The rule launcher is the outermost one: it stands before CMAKE_<LANG>_COMPILER_LAUNCHER, and a
# project that tests for those, as ggml does before it turns ccache on, sees nothing of it.
function(_hipcc_guard_apply target)
  get_target_property(type ${target} TYPE)
  get_target_property(is_done ${target} HIPCC_GUARDED)
  if(is_done OR NOT type MATCHES "^(EXECUTABLE|(STATIC|SHARED|MODULE|OBJECT)_LIBRARY)$")
    return()
  endif()
  set_property(TARGET ${target} PROPERTY HIPCC_GUARDED TRUE)
  hipcc_guard_command(command)
  set(rules RULE_LAUNCH_COMPILE)
  if(NOT type MATCHES "OBJECT")
    list(APPEND rules RULE_LAUNCH_LINK)
  endif()
  foreach(rule IN LISTS rules)
    _hipcc_guard_shell_text(guard ${command})
    # A Makefile's link command is in a script of its own, which make does not read.
    if(NOT (rule MATCHES "LINK" AND CMAKE_GENERATOR MATCHES "Make"))
      string(REPLACE "$" "$$" guard "${guard}")
    endif()
    if(rule MATCHES "LINK")
      # CMake puts in the output's name. The guard reads that file for plain code, whoever compiled its objects.
      string(APPEND guard "--guard-links=<TARGET> ")
    endif()
    # These properties are inherited from the directory, and from the global scope.
    get_property(existing TARGET ${target} PROPERTY ${rule})
    set_property(TARGET ${target} PROPERTY ${rule} "${guard}${existing}")
  endforeach()
  _hipcc_guard_name_rocm_in_flags(${target})
  if(CMAKE_GENERATOR MATCHES "Make")
    # An object from before depfiles were asked for has none, and so would depend on no header.
    _hipcc_guard_rebuild_if_changed(${target} "${command}${_HIPCC_GUARD_ASKS_FOR_DEPFILES}")
  endif()
endfunction()

# make does not notice a changed launcher, but each object depends on its target's flags.make.
function(_hipcc_guard_rebuild_if_changed target command)
  get_target_property(folder ${target} BINARY_DIR)
  set(record "${folder}/CMakeFiles/hipcc-guard/${target}.settings")
  set(previous "")
  if(EXISTS "${record}")
    file(READ "${record}" previous)
  endif()
  if(NOT previous STREQUAL command)
    # The short names of CMAKE_INTERMEDIATE_DIR_STRATEGY do not tell which folder is the target's.
    file(GLOB shortened "${folder}/.o/*/flags.make")
    file(TOUCH_NOCREATE "${folder}/CMakeFiles/${target}.dir/flags.make" ${shortened})
    file(WRITE "${record}" "${command}")
  endif()
endfunction()

function(_hipcc_guard_apply_under directory)
  get_property(targets DIRECTORY "${directory}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    _hipcc_guard_apply(${target})
  endforeach()
  get_property(subdirectories DIRECTORY "${directory}" PROPERTY SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    _hipcc_guard_apply_under("${subdirectory}")
  endforeach()
endfunction()

# Under make, CMake asks the HIP compiler for no depfile, and its own scanner misses `#include MACRO`. clang's depfile
# lacks the GPUs' headers, so CMake is told to use it only where the guard completes that of every target.
function(_hipcc_guard_ask_make_for_depfiles is_whole_project)
  string(TOLOWER "${HIPCC_GUARD_DEPS}" deps)
  if(
    is_whole_project
    AND CMAKE_GENERATOR MATCHES "Make"
    AND deps MATCHES "^(|all|auto)$"
    AND (NOT DEFINED CMAKE_DEPENDS_USE_COMPILER OR CMAKE_DEPENDS_USE_COMPILER)
    AND NOT CMAKE_HIP_PLATFORM STREQUAL "nvidia"
  )
    # Only the cache reaches the folders that are configured already.
    set(CMAKE_HIP_DEPENDS_USE_COMPILER TRUE CACHE INTERNAL "")
    set(CMAKE_HIP_DEPFILE_FORMAT gcc CACHE INTERNAL "")
    set(_HIPCC_GUARD_ASKS_FOR_DEPFILES TRUE CACHE INTERNAL "")
  elseif(_HIPCC_GUARD_ASKS_FOR_DEPFILES)
    unset(CMAKE_HIP_DEPENDS_USE_COMPILER CACHE)
    unset(CMAKE_HIP_DEPFILE_FORMAT CACHE)
    unset(_HIPCC_GUARD_ASKS_FOR_DEPFILES CACHE)
  endif()
endfunction()

function(_hipcc_guard_finish)
  if(NOT CMAKE_GENERATOR MATCHES "Ninja|Make")
    message(FATAL_ERROR "hipcc-guard needs a Ninja or Makefile generator; ${CMAKE_GENERATOR} ignores launchers")
  endif()
  hipcc_guard_command(command)
  list(INSERT command 1 explain)
  execute_process(COMMAND ${command} clang --version OUTPUT_QUIET ERROR_VARIABLE error RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${HIPCC_GUARD_EXECUTABLE} does not take the HIPCC_GUARD_* settings (${status}): ${error}")
  endif()
  get_property(is_whole GLOBAL PROPERTY _HIPCC_GUARD_WHOLE_PROJECT)
  _hipcc_guard_ask_make_for_depfiles("${is_whole}")
  get_property(targets GLOBAL PROPERTY _HIPCC_GUARD_TARGETS)
  foreach(target IN LISTS targets)
    _hipcc_guard_apply(${target})
  endforeach()
  if(is_whole)
    _hipcc_guard_apply_under("${CMAKE_SOURCE_DIR}")
  endif()
endfunction()

# The work waits until the project has made its targets and chosen its launchers, and is put off
# twice so that it also follows what the project itself puts off.
function(_hipcc_guard_schedule)
  get_property(is_scheduled GLOBAL PROPERTY _HIPCC_GUARD_SCHEDULED)
  get_property(is_trial GLOBAL PROPERTY IN_TRY_COMPILE)
  if(NOT is_scheduled AND NOT is_trial)
    set_property(GLOBAL PROPERTY _HIPCC_GUARD_SCHEDULED TRUE)
    cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL cmake_language DEFER CALL _hipcc_guard_finish)
  endif()
endfunction()

# Guards the compiles and the device link of these targets.
function(hipcc_guard_target)
  foreach(target IN LISTS ARGN)
    if(NOT TARGET ${target})
      message(FATAL_ERROR "hipcc_guard_target: '${target}' is not a target")
    endif()
    get_target_property(aliased ${target} ALIASED_TARGET)
    if(aliased)
      set(target ${aliased})
    endif()
    set_property(GLOBAL APPEND PROPERTY _HIPCC_GUARD_TARGETS ${target})
  endforeach()
  _hipcc_guard_schedule()
endfunction()

# Guards every target of the build, wherever and whenever it is made, and each custom command from here on.
function(hipcc_guard_project)
  get_property(is_whole GLOBAL PROPERTY _HIPCC_GUARD_WHOLE_PROJECT)
  get_property(is_trial GLOBAL PROPERTY IN_TRY_COMPILE)
  if(is_whole OR is_trial)
    return()
  endif()
  _hipcc_guard_intercept(add_custom_command)
  _hipcc_guard_intercept(add_custom_target)
  set_property(GLOBAL PROPERTY _HIPCC_GUARD_WHOLE_PROJECT TRUE)
  _hipcc_guard_schedule()
endfunction()

cmake_policy(POP)
