# CMake has a few variables through which a file gets into a project, each with room for one. A project may set such
# a slot itself, and often only if it is empty. So the guard first looks which slots the project speaks of.
cmake_policy(PUSH)
cmake_policy(VERSION 3.21...4.1)

# Sets OUT to those of the further arguments, which are regular expressions, that a word matches in the top
# CMakeLists.txt or a CMake file near it. If the first is SUBDIRECTORIES, their CMakeLists.txt are read too.
function(_hipcc_guard_mentioned_by_project out)
  string(REGEX REPLACE "[][*?]" "[\\0]" top "${CMAKE_SOURCE_DIR}")
  set(
    patterns
    CMakeLists.txt
    *.cmake
    */*.cmake
    */*/*.cmake
    */*/*/*.cmake
  )
  if(ARGV1 STREQUAL "SUBDIRECTORIES")
    list(POP_FRONT ARGN)
    list(APPEND patterns */CMakeLists.txt */*/CMakeLists.txt */*/*/CMakeLists.txt)
  endif()
  list(TRANSFORM patterns PREPEND "${top}/")
  file(GLOB files LIST_DIRECTORIES FALSE ${patterns})
  set(mentioned "")
  foreach(file IN LISTS files)
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY "${CMAKE_SOURCE_DIR}" OUTPUT_VARIABLE relative)
    if(EXISTS "${file}" AND NOT relative MATCHES "CMakeFiles/|HipccGuard|ggml-hip-(linux|windows)")
      file(READ "${file}" text)
      foreach(name IN LISTS ARGN)
        if(text MATCHES "${name}[^A-Z_]")
          list(APPEND mentioned ${name})
        endif()
      endforeach()
    endif()
  endforeach()
  set(${out} "${mentioned}" PARENT_SCOPE)
endfunction()

# For a script that CMake gets with -C: has project() include FILE, through a slot that neither the user nor the
# project has a use for.
function(_hipcc_guard_enter_project file)
  set(slots CMAKE_PROJECT_INCLUDE_BEFORE CMAKE_PROJECT_TOP_LEVEL_INCLUDES CMAKE_PROJECT_INCLUDE)
  if(CMAKE_VERSION VERSION_LESS 3.24)
    list(REMOVE_ITEM slots CMAKE_PROJECT_TOP_LEVEL_INCLUDES)
  endif()
  # This one belongs to a single project, which has no reason to set it for itself.
  if(EXISTS "${CMAKE_SOURCE_DIR}/CMakeLists.txt")
    file(READ "${CMAKE_SOURCE_DIR}/CMakeLists.txt" text)
    if(text MATCHES "(^|\n)[ \t]*(project|PROJECT)[ \t]*\\([ \t\r\n]*\"?([-+.A-Za-z0-9_]+)[\") \t\r\n]")
      list(APPEND slots CMAKE_PROJECT_${CMAKE_MATCH_3}_INCLUDE)
    endif()
  endif()
  _hipcc_guard_mentioned_by_project(
    mentioned
    CMAKE_PROJECT_INCLUDE_BEFORE
    CMAKE_PROJECT_TOP_LEVEL_INCLUDES
    CMAKE_PROJECT_INCLUDE
  )

  # The project may have come to use the slot that an earlier configure took.
  cmake_path(GET file FILENAME name)
  foreach(slot IN LISTS slots)
    if("$CACHE{${slot}}" MATCHES "^[^;]*/${name}$")
      unset(${slot} CACHE)
    endif()
  endforeach()
  foreach(slot IN LISTS slots)
    if(NOT DEFINED ${slot} AND NOT slot IN_LIST mentioned)
      set(${slot} "${file}" CACHE FILEPATH "Where hipcc-guard enters the project")
      return()
    endif()
  endforeach()
  message(
    NOTICE
    "hipcc-guard: ${CMAKE_SOURCE_DIR} uses every variable through which the guard could enter it. "
    "Give -DCMAKE_HIP_COMPILER=hip-guard, or have the project include ${file}"
  )
endfunction()

cmake_policy(POP)
