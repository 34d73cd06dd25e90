# Stands in for add_custom_command and add_custom_target, since no launcher of CMake's reaches one
# program of a custom command. Each call goes on to CMake's own command, with the caller's policies.
#
# A CMake list cannot hold every argument, so each has a variable, and is passed on as a quoted
# reference to that. The editors in HipccGuardCommands.cmake work on these variables:
#
#   _hipcc_guard_last       the index of the last argument
#   _hipcc_guard_word_N     argument N
#   _hipcc_guard_before_N   a list of arguments to put before it; N may be one past the last
#   _hipcc_guard_CMPnnnn    the caller's setting of each policy

# Replaces COMMAND, or the original behind it if the project or another toolchain file came first.
function(_hipcc_guard_intercept command)
  # CMake keeps a replaced command under its name with one more underscore.
  set(name ${command})
  while(COMMAND _${name})
    set(name _${name})
  endwhile()

  # A function runs with the policies of its definition. PARENT_SCOPE, which CMake's own modules
  # use for this, gives those of its caller, and only in the function's own body.
  _hipcc_guard_list_policies(policies)
  set(read_policies "")
  foreach(policy IN LISTS policies)
    string(APPEND read_policies "cmake_policy(GET ${policy} _hipcc_guard_${policy} PARENT_SCOPE)\n")
  endforeach()
  list(TRANSFORM policies REPLACE ".+" "\${_hipcc_guard_\\0}" OUTPUT_VARIABLE settings)

  # A later replacement of NAME overwrites _NAME. Replacing that too moves the original out of reach.
  set(original ___${name})
  foreach(alias IN ITEMS ${name} _${name} __${name})
    string(
      CONFIGURE
        [[
      function(@alias@)
        @read_policies@
        set(_hipcc_guard_last -1)
        if(ARGC GREATER 0)
          math(EXPR _hipcc_guard_last "${ARGC} - 1")
          foreach(_hipcc_guard_index RANGE ${_hipcc_guard_last})
            # set() would take an argument such as PARENT_SCOPE for its own keyword.
            string(CONCAT _hipcc_guard_word_${_hipcc_guard_index} "${ARGV${_hipcc_guard_index}}")
          endforeach()
          _hipcc_guard_edit_call(@command@)
        endif()
        _hipcc_guard_call_original(@original@ "@settings@")
      endfunction()]]
      definition
      @ONLY
    )
    cmake_language(EVAL CODE "${definition}")
  endforeach()
endfunction()

# Sets OUT to every policy that this CMake knows.
function(_hipcc_guard_list_policies out)
  set(policies "")
  foreach(number RANGE 10000 19999)
    string(REGEX REPLACE "^1(....)$" "CMP\\1" policy ${number})
    if(NOT POLICY ${policy})
      break()
    endif()
    list(APPEND policies ${policy})
  endforeach()
  set(${out} "${policies}" PARENT_SCOPE)
endfunction()

# Calls ORIGINAL with the edited arguments. SETTINGS tells one set of policies from another.
function(_hipcc_guard_call_original original settings)
  set(references "")
  math(EXPR end "${_hipcc_guard_last} + 1")
  foreach(index RANGE ${end})
    if(DEFINED _hipcc_guard_before_${index})
      string(APPEND references " \${_hipcc_guard_before_${index}}")
    endif()
    if(index LESS end)
      string(APPEND references " \"\${_hipcc_guard_word_${index}}\"")
    endif()
  endforeach()
  string(MD5 digest "${settings}")
  if(NOT COMMAND _hipcc_guard_evaluate_${digest})
    _hipcc_guard_define_evaluator(_hipcc_guard_evaluate_${digest})
  endif()
  cmake_language(CALL _hipcc_guard_evaluate_${digest} "${original}(${references})")
endfunction()

# Defines the function NAME, which runs a piece of code with the caller's policies.
function(_hipcc_guard_define_evaluator name)
  _hipcc_guard_list_policies(policies)
  # Only an older version unsets a policy. CMake warns of one before 3.10, so that is taken only for
  # a project that has asked for one itself.
  set(version 3.10)
  foreach(policy IN LISTS policies)
    set(CMAKE_POLICY_DEFAULT_${policy} "")
    if(NOT _hipcc_guard_${policy} AND policy STRLESS "CMP0066")
      set(version 2.6)
      break()
    elseif(NOT _hipcc_guard_${policy} AND policy STRLESS "CMP0072")
      set(version 3.5)
    endif()
  endforeach()
  # The project has been told already which of its settings are deprecated.
  if(COMMAND cmake_diagnostic)
    cmake_diagnostic(PUSH)
    cmake_diagnostic(SET CMD_DEPRECATED IGNORE)
  else()
    set(CMAKE_WARN_DEPRECATED OFF)
  endif()
  cmake_policy(PUSH)
  cmake_policy(VERSION ${version})
  if(COMMAND cmake_diagnostic)
    # Or the diagnostic's setting would not count.
    cmake_policy(SET CMP0218 NEW)
  endif()
  foreach(policy IN LISTS policies)
    if(_hipcc_guard_${policy})
      cmake_policy(SET ${policy} ${_hipcc_guard_${policy}})
    endif()
  endforeach()
  if(COMMAND cmake_diagnostic)
    cmake_diagnostic(POP)
  endif()
  function(${name} _hipcc_guard_code)
    cmake_language(EVAL CODE "${_hipcc_guard_code}")
  endfunction()
  cmake_policy(POP)
endfunction()
