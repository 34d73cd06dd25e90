# One of the edits of HipccGuardCommands.cmake, whose variables it sees.

# Gives a depfile to a rule that has none, if it is certain to be right: the rule runs one compiler,
# in the current binary folder, to make its first output from a HIP source.
function(_hipcc_guard_add_depfile)
  list(LENGTH compiles count)
  if(NOT count EQUAL 1 OR does_more OR NOT has_OUTPUT OR has_APPEND OR has_DEPFILE OR has_IMPLICIT_DEPENDS
      OR "${HIPCC_GUARD_DEPS}" STREQUAL "off")
    return()
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}")
  if(has_WORKING_DIRECTORY AND NOT first_WORKING_DIRECTORY STREQUAL folder)
    return()
  endif()

  set(text "")
  set(previous "")
  set(written "")
  set(depfile "")
  foreach(place IN LISTS compile_${compiles})
    if(previous STREQUAL "-o")
      set(written "${text_${place}}")
      set(written_place ${place})
    elseif(previous STREQUAL "-MF")
      set(depfile "${text_${place}}")
    endif()
    string(CONCAT previous "${text_${place}}")
    string(APPEND text " ${previous} ")
  endforeach()
  cmake_path(ABSOLUTE_PATH written BASE_DIRECTORY "${folder}" NORMALIZE)
  if(NOT written STREQUAL output
      OR text MATCHES "clang-cl|--driver-mode=cl| @| -- | -M?M | -M[TQG]|-Wp,|-working-directory"
      OR NOT text MATCHES "\\.(hip|cu|cpp|cc|cxx) "
      OR NOT text MATCHES "\\.hip | -x *hip |--genco|--offload-arch|--(cuda|offload)-device-only|hipcc(\\.[a-z]+)? ")
    return()
  endif()

  if(text MATCHES " -MM?D " AND NOT depfile STREQUAL "")
    cmake_path(ABSOLUTE_PATH depfile BASE_DIRECTORY "${folder}")
  elseif(text MATCHES "[ :;,]-M")
    return()
  else()
    string(MD5 name "${output}")
    if(output MATCHES "\\$<")
      string(APPEND name "-$<CONFIG>")
    endif()
    file(MAKE_DIRECTORY "${folder}/CMakeFiles/hipcc-guard")
    set(depfile "${folder}/CMakeFiles/hipcc-guard/${name}.d")
    # After the argument that holds the output's name, which as a list could run on into another command.
    string(REGEX REPLACE "\\..*" "" index ${written_place})
    if(_hipcc_guard_word_${index} MATCHES ";(&&|\\|)")
      return()
    endif()
    math(EXPR index "${index} + 1")
    set(_hipcc_guard_before_${index} -MD -MF "CMakeFiles/hipcc-guard/${name}.d")
    _hipcc_guard_keep_edits(_hipcc_guard_before_${index})
  endif()
  math(EXPR end "${_hipcc_guard_last} + 1")
  list(APPEND _hipcc_guard_before_${end} DEPFILE "${depfile}")
  # This policy says that a depfile's paths start from the current binary folder, and nothing else.
  set(_hipcc_guard_CMP0116 NEW)
  _hipcc_guard_keep_edits(_hipcc_guard_before_${end} _hipcc_guard_CMP0116)
endfunction()
