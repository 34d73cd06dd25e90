# One of the edits of HipccGuardCommands.cmake, whose variables it sees: gives a depfile to a rule that has none.
#
# Each guard in the rule is told a folder and the rule's output. It puts the headers that its compile has read into that
# folder's rule.d. So it does not matter where a compile runs, how many there are, or what else the rule does.

# Before the guard is put in. Sets `depfile_flags` to the guard's flags for that, and `lacks_depfile` to whether the rule
# may compile HIP and has no depfile of its own.
macro(_hipcc_guard_plan_depfile command)
  set(depfile_flags "")
  set(call_text "")
  foreach(number RANGE 1 ${lines})
    foreach(place IN LISTS line_${number})
      string(APPEND call_text " ${text_${place}} ")
    endforeach()
  endforeach()
  set(is_hip "\\.hip[ \"']|-x *hip|--genco|--offload-|-device-only|hipcc(\\.[a-z]+)?[ \"']")
  set(may_be_hip "${is_hip}|[ \"']@|--config|\\$<")
  set(lacks_depfile FALSE)
  set(has_own_depfile ${has_DEPFILE})
  if(has_APPEND)
    get_property(has_own_depfile GLOBAL PROPERTY "_HIPCC_GUARD_OWN_DEPFILE_${output}")
    get_property(depfile_flags GLOBAL PROPERTY "_HIPCC_GUARD_RULE_FLAGS_${output}")
  elseif(has_OUTPUT)
    set_property(GLOBAL PROPERTY "_HIPCC_GUARD_OWN_DEPFILE_${output}" ${has_DEPFILE})
  endif()
  # A custom target's commands run in every build.
  if(
    "${command}" STREQUAL "add_custom_command"
    AND NOT has_own_depfile
    AND call_text MATCHES "${may_be_hip}"
    AND NOT "${HIPCC_GUARD_DEPS}" STREQUAL "off"
  )
    set(lacks_depfile TRUE)
  endif()
  if(lacks_depfile AND has_OUTPUT AND NOT has_APPEND AND NOT has_IMPLICIT_DEPENDS)
    # A changed rule gets a new folder, so that no compile which it has lost is remembered.
    string(MD5 rule_name "${output}${call_text}")
    if(output MATCHES "\\$<")
      string(APPEND rule_name "-$<CONFIG>")
    endif()
    set(rule_folder "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/hipcc-guard/${rule_name}")
    set(depfile_flags "--guard-rule-folder=${rule_folder}" "--guard-rule-output=${output}")
  endif()
endmacro()

# After the guard is put in: adds DEPFILE, or names a rule that CMake can give none.
function(_hipcc_guard_add_depfile)
  if(NOT lacks_depfile OR NOT (compiles OR script_compiles))
    return()
  endif()
  set(cause "")
  if(NOT has_OUTPUT)
    set(cause "a step of a target has no depfile")
  elseif(has_IMPLICIT_DEPENDS)
    set(cause "IMPLICIT_DEPENDS rules out a depfile")
  elseif(NOT depfile_flags)
    set(cause "APPEND cannot add a depfile")
  elseif(script_compiles AND output MATCHES "\\$<")
    set(cause "its shell cannot be told an output that has a generator expression")
  endif()
  if(cause AND call_text MATCHES "${is_hip}")
    message(
      NOTICE
      "hipcc-guard: a header edit may not rebuild the rule for ${first_OUTPUT}${first_TARGET} in "
      "${CMAKE_CURRENT_SOURCE_DIR}, since ${cause}. Compile in a rule with OUTPUT and DEPFILE, and give -MD -MF."
    )
  endif()
  if(NOT depfile_flags OR has_APPEND OR NOT (compiles OR (script_compiles AND NOT output MATCHES "\\$<")))
    return()
  endif()
  set_property(GLOBAL PROPERTY "_HIPCC_GUARD_RULE_FLAGS_${output}" "${depfile_flags}")
  math(EXPR end "${_hipcc_guard_last} + 1")
  list(APPEND _hipcc_guard_before_${end} DEPFILE "${rule_folder}/rule.d")
  # This policy says how a depfile's paths are read, and nothing else.
  set(_hipcc_guard_CMP0116 NEW)
  _hipcc_guard_keep_edits(_hipcc_guard_before_${end} _hipcc_guard_CMP0116)
endfunction()
