# Finds the guard, fixes its settings, and puts it in front of targets. Shared by the package and
# the toolchain files.
if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "hipcc-guard needs CMake 3.21 or later")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.21...4.1)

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
  find_program(HIPCC_GUARD_EXECUTABLE hipcc-guard
    HINTS ${_hipcc_guard_hints}
    PATHS ENV PATH
    DOC "The hipcc-guard program" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
  if(NOT HIPCC_GUARD_EXECUTABLE)
    message(FATAL_ERROR "hipcc-guard is not on PATH. Install it, or set HIPCC_GUARD_EXECUTABLE.")
  endif()
endif()

# The environment counts at the first configure only. From then on these are cache entries.
foreach(_hipcc_guard_name IN ITEMS COMPRESS LEVEL BUNDLE_VERSION DEPS)
  set(HIPCC_GUARD_${_hipcc_guard_name} "$ENV{HIPCC_GUARD_${_hipcc_guard_name}}"
    CACHE STRING "A setting of hipcc-guard; empty leaves the choice to it")
endforeach()

# Sets OUT to the guard and its flags. Every setting is given, so the build's environment has no say.
function(hipcc_guard_command out)
  set(command "${HIPCC_GUARD_EXECUTABLE}")
  foreach(name IN ITEMS COMPRESS LEVEL BUNDLE_VERSION DEPS)
    string(TOLOWER "--guard-${name}=${HIPCC_GUARD_${name}}" flag)
    string(REPLACE "_" "-" flag "${flag}")
    string(REGEX REPLACE "=$" "=auto" flag "${flag}")
    list(APPEND command "${flag}")
  endforeach()
  list(APPEND command "--guard-rocm=${HIPCC_GUARD_ROCM}")
  set(${out} "${command}" PARENT_SCOPE)
endfunction()

# Sets OUT to the compiler that hip-guard would stand in for, or else stops with its message.
function(_hipcc_guard_find_compiler out)
  if(NOT HIPCC_GUARD_COMPILER)
    set(HIPCC_GUARD_COMPILER "$ENV{HIPCC_GUARD_COMPILER}")
  endif()
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env "HIPCC_GUARD_COMPILER=${HIPCC_GUARD_COMPILER}"
      "HIPCC_GUARD_ROCM=${HIPCC_GUARD_ROCM}" "${HIPCC_GUARD_EXECUTABLE}" find-compiler
    OUTPUT_VARIABLE compiler OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE error RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${error}")
  endif()
  if(CMAKE_HOST_WIN32)
    file(TO_CMAKE_PATH "${compiler}" compiler)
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
  if(NOT type MATCHES "STATIC|OBJECT")
    list(APPEND rules RULE_LAUNCH_LINK)
  endif()
  foreach(rule IN LISTS rules)
    _hipcc_guard_shell_text(guard ${command})
    # A Makefile's link command is in a script of its own, which make does not read.
    if(NOT (rule MATCHES "LINK" AND CMAKE_GENERATOR MATCHES "Make"))
      string(REPLACE "$" "$$" guard "${guard}")
    endif()
    # These properties are inherited from the directory, and from the global scope.
    get_property(existing TARGET ${target} PROPERTY ${rule})
    set_property(TARGET ${target} PROPERTY ${rule} "${guard}${existing}")
  endforeach()
  if(CMAKE_GENERATOR MATCHES "Make")
    # make notices changed flags, but no changed launcher.
    list(POP_FRONT command)
    string(MD5 digest "${command}")
    set_property(TARGET ${target} APPEND PROPERTY COMPILE_DEFINITIONS
      "$<$<COMPILE_LANGUAGE:HIP,CXX>:HIPCC_GUARD_SETTINGS=0x${digest}>")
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
  get_property(targets GLOBAL PROPERTY _HIPCC_GUARD_TARGETS)
  foreach(target IN LISTS targets)
    _hipcc_guard_apply(${target})
  endforeach()
  get_property(is_whole GLOBAL PROPERTY _HIPCC_GUARD_WHOLE_PROJECT)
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

# Guards every target of the build, wherever and whenever it is made.
function(hipcc_guard_project)
  set_property(GLOBAL PROPERTY _HIPCC_GUARD_WHOLE_PROJECT TRUE)
  _hipcc_guard_schedule()
endfunction()

cmake_policy(POP)
