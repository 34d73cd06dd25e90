# find_package(HipccGuard). The functions are described in docs/cmake.md.
include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardCore.cmake")
cmake_policy(PUSH)
cmake_policy(VERSION 3.21...4.1)

set(HIPCC_GUARD_ROCM "$ENV{ROCM_PATH}" CACHE PATH "The ROCm root that the build uses")
if(CMAKE_PROJECT_INCLUDE MATCHES "HipccGuardConfig\\.cmake(;|$)")
  hipcc_guard_project()
endif()

macro(_hipcc_guard_refuse_leftovers)
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${CMAKE_CURRENT_FUNCTION}: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
endmacro()

# Makes the path in VARIABLE absolute, unless it starts with a generator expression.
function(_hipcc_guard_make_absolute variable base)
  set(path "${${variable}}")
  if(NOT path MATCHES "\\$<")
    cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY "${base}" NORMALIZE)
  elseif(NOT path MATCHES "^\\$<")
    cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY "${base}")
  endif()
  set(${variable} "${path}" PARENT_SCOPE)
endfunction()

# Sets OUT to the last part of PATH. Outputs and symbols are named after it, so it must be known now.
function(_hipcc_guard_file_name out path)
  cmake_path(GET path FILENAME name)
  if(name MATCHES "[<>]")
    message(FATAL_ERROR "hipcc-guard: a generator expression may give a file's folder, but not its name: ${path}")
  endif()
  set(${out} "${name}" PARENT_SCOPE)
endfunction()

# Sets OUT to the arguments that were parsed into the variable PARSED, joined as CMake's own
# commands join theirs: an argument may be a list, or a part of a generator expression.
function(_hipcc_guard_join_arguments out parsed)
  set(joined "")
  set(separator "")
  foreach(argument IN LISTS ${parsed})
    string(APPEND joined "${separator}${argument}")
    set(separator ";")
  endforeach()
  set(${out} "${joined}" PARENT_SCOPE)
endfunction()

# Sets FLAGS to the options for hipcc_guard_add_hsaco's DEFINITIONS and INCLUDE_DIRECTORIES, and
# RESPONSE_FILE to the file that they name, if any. No generator expression can put -D before each
# item of a list and keep its semicolons, so such lists become a response file during the build.
function(_hipcc_guard_preprocessor_flags flags response_file)
  _hipcc_guard_join_arguments(definitions arg_DEFINITIONS)
  _hipcc_guard_join_arguments(directories arg_INCLUDE_DIRECTORIES)
  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/HipccGuardFlags.cmake")
  if(NOT "${definitions};${directories}" MATCHES "\\$<|\\\\;")
    set(SOURCE_DIR "${CMAKE_CURRENT_SOURCE_DIR}")
    include("${script}")
    set(${flags} "${words}" PARENT_SCOPE)
    set(${response_file} "" PARENT_SCOPE)
    return()
  endif()

  # The expressions are evaluated once for each language, and may ask which it is.
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  set(condition 1)
  foreach(language IN ITEMS C CXX HIP)
    if(language IN_LIST languages)
      set(condition "$<COMPILE_LANGUAGE:${language}>")
    endif()
  endforeach()
  foreach(list IN ITEMS definitions directories)
    file(GENERATE OUTPUT "${work}/${list}.txt" CONTENT "${${list}}" CONDITION "${condition}" TARGET ${target})
  endforeach()
  add_custom_command(
    OUTPUT "${work}/flags.rsp"
    COMMAND "${CMAKE_COMMAND}" "-DWORK_DIR=${work}" "-DSOURCE_DIR=${CMAKE_CURRENT_SOURCE_DIR}" -P "${script}"
    DEPENDS "${work}/definitions.txt" "${work}/directories.txt"
    COMMENT "Collecting the options of ${target}"
    VERBATIM
  )
  set(${flags} "@${work}/flags.rsp" PARENT_SCOPE)
  set(${response_file} "${work}/flags.rsp" PARENT_SCOPE)
endfunction()

# Makes TARGET, which builds one .hsaco from each source.
function(hipcc_guard_add_hsaco target)
  cmake_parse_arguments(
    PARSE_ARGV 1
    arg
    "EXCLUDE_FROM_ALL"
    "OUTPUT_DIRECTORY;OUTPUTS_VARIABLE"
    "SOURCES;ARCHITECTURES;OPTIONS;INCLUDE_DIRECTORIES;DEFINITIONS;DEPENDS"
  )
  _hipcc_guard_refuse_leftovers()
  foreach(fallback IN ITEMS CMAKE_HIP_ARCHITECTURES GPU_TARGETS)
    if(NOT arg_ARCHITECTURES)
      set(arg_ARCHITECTURES ${${fallback}})
    endif()
  endforeach()
  if(NOT arg_SOURCES OR NOT arg_ARCHITECTURES)
    message(FATAL_ERROR "hipcc_guard_add_hsaco(${target}) needs SOURCES, and ARCHITECTURES or CMAKE_HIP_ARCHITECTURES")
  endif()
  set(compiler "${CMAKE_HIP_COMPILER}")
  if(NOT compiler OR compiler MATCHES "-guard(\\.exe)?$")
    _hipcc_guard_find_compiler(compiler)
  endif()
  hipcc_guard_command(guard)
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_HIP_FLAGS}")
  _hipcc_guard_join_arguments(options arg_OPTIONS)
  set(architectures "--offload-arch=$<JOIN:$<1:${arg_ARCHITECTURES}>,$<SEMICOLON>--offload-arch=>")

  # As for CMake's own targets, each configuration has a folder, unless an expression chooses one.
  set(folder "${arg_OUTPUT_DIRECTORY}")
  _hipcc_guard_make_absolute(folder "${CMAKE_CURRENT_BINARY_DIR}")
  set(work "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir")
  get_property(is_multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  if(is_multi_config)
    string(APPEND work "/$<CONFIG>")
    if(NOT folder MATCHES "\\$<")
      cmake_path(APPEND folder "$<CONFIG>")
    endif()
  endif()
  _hipcc_guard_preprocessor_flags(preprocessor_flags response_file)

  set(outputs "")
  foreach(source IN LISTS arg_SOURCES)
    _hipcc_guard_make_absolute(source "${CMAKE_CURRENT_SOURCE_DIR}")
    _hipcc_guard_file_name(name "${source}")
    cmake_path(GET name STEM LAST_ONLY stem)
    cmake_path(APPEND folder "${stem}.hsaco" OUTPUT_VARIABLE output)
    if(output IN_LIST outputs)
      message(FATAL_ERROR "hipcc_guard_add_hsaco(${target}): two sources would both give ${output}")
    endif()
    add_custom_command(
      OUTPUT "${output}"
      COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}" "${work}"
      COMMAND
        ${guard} ${CMAKE_HIP_COMPILER_LAUNCHER} "${compiler}" -O3 ${flags} "${architectures}" ${preprocessor_flags}
        "${options}" --cuda-device-only -MD -MF "${work}/${stem}.d" -c -x hip "${source}" -o "${output}"
      DEPENDS "${source}" ${response_file} ${arg_DEPENDS}
      DEPFILE "${work}/${stem}.d"
      COMMENT "Building GPU code ${stem}.hsaco"
      COMMAND_EXPAND_LISTS
      VERBATIM
    )
    list(APPEND outputs "${output}")
  endforeach()

  add_custom_target(${target} ALL DEPENDS ${outputs})
  set_target_properties(
    ${target}
    PROPERTIES HIPCC_GUARD_CODE_OBJECTS "${outputs}" EXCLUDE_FROM_ALL "${arg_EXCLUDE_FROM_ALL}"
  )
  if(arg_OUTPUTS_VARIABLE)
    set(${arg_OUTPUTS_VARIABLE} "${outputs}" PARENT_SCOPE)
  endif()
endfunction()

# Adds generated sources to TARGET that hold code objects, and a header that declares them.
function(hipcc_guard_embed target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;PREFIX" "CODE_OBJECTS")
  _hipcc_guard_refuse_leftovers()
  if(NOT arg_HEADER)
    set(arg_HEADER "${target}_code_objects.h")
  endif()
  set(files "")
  foreach(item IN LISTS arg_CODE_OBJECTS)
    if(TARGET "${item}")
      get_property(built TARGET ${item} PROPERTY HIPCC_GUARD_CODE_OBJECTS)
      list(APPEND files ${built})
      add_dependencies(${target} ${item})
    else()
      if(NOT EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${item}")
        _hipcc_guard_make_absolute(item "${CMAKE_CURRENT_BINARY_DIR}")
      endif()
      _hipcc_guard_make_absolute(item "${CMAKE_CURRENT_SOURCE_DIR}")
      list(APPEND files "${item}")
    endif()
  endforeach()
  if(NOT files)
    message(FATAL_ERROR "hipcc_guard_embed(${target}) needs CODE_OBJECTS: files, or targets of hipcc_guard_add_hsaco")
  endif()
  set(extension hip)
  if(CMAKE_CXX_COMPILER_LOADED)
    set(extension cpp)
  elseif(CMAKE_C_COMPILER_LOADED)
    set(extension c)
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.embedded")
  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/HipccGuardEmbed.cmake")
  set(header "#pragma once\n#include <stddef.h>\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n")
  set(symbols "")
  foreach(file IN LISTS files)
    _hipcc_guard_file_name(name "${file}")
    string(MAKE_C_IDENTIFIER "${arg_PREFIX}${name}" symbol)
    if(symbol IN_LIST symbols)
      message(FATAL_ERROR "hipcc_guard_embed(${target}): two files would both be named ${symbol}")
    endif()
    list(APPEND symbols ${symbol})
    string(APPEND header "extern const unsigned char ${symbol}[];\nextern const size_t ${symbol}_size;\n")
    set(source "${folder}/${symbol}.${extension}")
    if(file MATCHES "\\$<")
      set(source "${folder}/$<CONFIG>/${symbol}.${extension}")
    endif()
    add_custom_command(
      OUTPUT "${source}"
      COMMAND "${CMAKE_COMMAND}" "-DINPUT=${file}" "-DOUTPUT=${source}" "-DSYMBOL=${symbol}" -P "${script}"
      DEPENDS "${file}" "${script}"
      COMMENT "Embedding ${name}"
      VERBATIM
    )
    target_sources(${target} PRIVATE "${source}")
  endforeach()
  file(GENERATE OUTPUT "${folder}/${arg_HEADER}" CONTENT "${header}#ifdef __cplusplus\n}\n#endif\n")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}>")
endfunction()

# Runs the release gate on TARGET: after its build, or with TEST as a CTest test.
function(hipcc_guard_verify target)
  cmake_parse_arguments(
    PARSE_ARGV 1
    arg
    "TEST;QUICK;DEEP;STRICT"
    "NAME;MAX_SIZE;MAX_TOTAL_SIZE;AGAINST;MAX_GROWTH;ROCM"
    "REQUIRE_ARCH;ONLY_ARCH"
  )
  _hipcc_guard_refuse_leftovers()
  get_target_property(files ${target} HIPCC_GUARD_CODE_OBJECTS)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "OBJECT_LIBRARY")
    set(files "$<TARGET_OBJECTS:${target}>")
  elseif(NOT files)
    set(files "$<TARGET_FILE:${target}>")
  endif()
  # The options share an argument with the subcommand, since CTest would pass an empty one on.
  set(subcommand verify)
  if(arg_AGAINST AND NOT arg_AGAINST MATCHES "^\\$<")
    cmake_path(ABSOLUTE_PATH arg_AGAINST)
  endif()
  foreach(
    option
    IN
    ITEMS REQUIRE_ARCH ONLY_ARCH MAX_SIZE MAX_TOTAL_SIZE AGAINST MAX_GROWTH ROCM
  )
    if(DEFINED arg_${option})
      string(REPLACE "_" "-" flag "--${option}")
      string(TOLOWER "${flag}" flag)
      # An expression that gives nothing leaves the option out.
      _hipcc_guard_join_arguments(value arg_${option})
      string(REPLACE ";" "$<SEMICOLON>" value "${value}")
      set(value "$<JOIN:$<1:${value}>,$<COMMA>>")
      string(APPEND subcommand "$<$<NOT:$<STREQUAL:${value},>>:$<SEMICOLON>${flag}=${value}>")
    endif()
  endforeach()
  set(command "${HIPCC_GUARD_EXECUTABLE}" "${subcommand}" ${files})
  if(arg_QUICK AND NOT arg_DEEP)
    list(APPEND command --quick)
  endif()
  if(arg_STRICT)
    list(APPEND command --strict)
  endif()
  if(NOT arg_NAME)
    set(arg_NAME "${target}-verify")
  endif()

  get_target_property(home ${target} BINARY_DIR)
  if(arg_TEST)
    add_test(NAME "${arg_NAME}" COMMAND ${command} COMMAND_EXPAND_LISTS)
  elseif(home STREQUAL CMAKE_CURRENT_BINARY_DIR AND NOT type STREQUAL "OBJECT_LIBRARY")
    add_custom_command(TARGET ${target} POST_BUILD COMMAND ${command} COMMAND_EXPAND_LISTS VERBATIM)
  else()
    # Only a target's own directory may add a step to it.
    add_custom_target("${arg_NAME}" ALL COMMAND ${command} COMMAND_EXPAND_LISTS VERBATIM)
    add_dependencies("${arg_NAME}" ${target})
  endif()
endfunction()

cmake_policy(POP)
