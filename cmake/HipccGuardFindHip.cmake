# One of the edits of HipccGuardCommands.cmake, whose variables it sees.

# Guards the rules of FindHIP's hip_add_library and hip_add_executable. Each runs hipcc from a script, once for its
# headers and once to compile. That script is generated from a template, which FindHIP has just written and still
# names in a variable.
function(_hipcc_guard_reach_find_hip)
  set(template "${custom_target_script_pregen}")
  if(
    NOT has_OUTPUT
    OR NOT first_OUTPUT STREQUAL "${generated_file}"
    OR NOT template MATCHES "\\.cmake\\.pre-gen$"
    OR NOT HIP_run_hipcc
    OR NOT EXISTS "${template}"
  )
    return()
  endif()
  file(READ "${template}" script)
  string(REPLACE [[COMMAND "${__CC}"]] [[COMMAND ${_hipcc_guard} "${__CC}"]] edited_script "${script}")
  if(NOT edited_script STREQUAL script)
    hipcc_guard_command(guard)
    file(WRITE "${template}" "set(_hipcc_guard [==[${guard}]==])\n${edited_script}")
  elseif(NOT script MATCHES "^set\\(_hipcc_guard ")
    message(
      NOTICE
      "hipcc-guard: FindHIP's script for ${source_file} is of an unknown kind, and is not guarded. "
      "Give -DHIP_HIPCC_EXECUTABLE=PATH/hip-guard, and hipcc in HIPCC_GUARD_COMPILER."
    )
  endif()
endfunction()
