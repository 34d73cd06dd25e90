# Edits a call of add_custom_command or add_custom_target: puts the guard before each compiler that
# it runs. HipccGuardIntercept.cmake describes the variables that hold the call.
#
# The call is first read into these variables, which the functions below it see:
#
#   lines          the number of command lines
#   line_N         the places of the words of line N, from 1
#   text_PLACE     a word. Its place is the argument's index, a dot, and its index within that
#                  argument, which under COMMAND_EXPAND_LISTS is a list.
#   has_KEYWORD    whether the keyword is given
#   first_KEYWORD  its first value
#   output         the first output's full path

function(_hipcc_guard_edit_call command)
  _hipcc_guard_read_call(${command})
  set(edited "")
  set(compiles "")
  set(script_compiles FALSE)
  if(lines GREATER 0)
    _hipcc_guard_plan_depfile(${command})
    foreach(number RANGE 1 ${lines})
      _hipcc_guard_find_compiles("${line_${number}}")
    endforeach()
    _hipcc_guard_add_depfile()
    # From the end, so that an insertion into a list moves no place that is still to come.
    list(REVERSE compiles)
    foreach(compile IN LISTS compiles)
      _hipcc_guard_insert_guard(${compile})
    endforeach()
    _hipcc_guard_reach_external_project()
    _hipcc_guard_reach_find_hip()
  endif()
  foreach(variable IN LISTS edited)
    set(${variable} "${${variable}}" PARENT_SCOPE)
  endforeach()
endfunction()

# Hands the named variables, which are edits, to the caller. They are passed up as far as the call.
macro(_hipcc_guard_keep_edits)
  foreach(variable IN ITEMS ${ARGN})
    list(APPEND edited ${variable})
    set(${variable} "${${variable}}" PARENT_SCOPE)
  endforeach()
  list(REMOVE_DUPLICATES edited)
  set(edited "${edited}" PARENT_SCOPE)
endmacro()

macro(_hipcc_guard_read_call command)
  set(flags VERBATIM COMMAND_EXPAND_LISTS USES_TERMINAL)
  set(
    sections
    COMMAND
    DEPENDS
    BYPRODUCTS
    WORKING_DIRECTORY
    COMMENT
    JOB_POOL
    JOB_SERVER_AWARE
  )
  set(
    rule_flags
    APPEND
    ARGS
    CODEGEN
    DEPENDS_EXPLICIT_ONLY
    PRE_BUILD
    PRE_LINK
    POST_BUILD
  )
  set(
    rule_sections
    OUTPUT
    OUTPUTS
    SOURCE
    TARGET
    MAIN_DEPENDENCY
    IMPLICIT_DEPENDS
    DEPFILE
  )
  foreach(keyword IN LISTS flags sections rule_flags rule_sections)
    set(has_${keyword} FALSE)
    set(first_${keyword} "")
  endforeach()
  set(lines 0)
  set(section "")
  if("${command}" STREQUAL "add_custom_command")
    list(APPEND flags ${rule_flags})
    list(APPEND sections ${rule_sections})
  else()
    list(APPEND sections SOURCES)
    # After its name and ALL, a target's first command needs no keyword.
    set(section NAME)
    set(lines 1)
  endif()

  set(arguments_1 "")
  foreach(index RANGE ${_hipcc_guard_last})
    set(word _hipcc_guard_word_${index})
    if(section STREQUAL "NAME")
      set(section COMMAND)
    elseif(index EQUAL 1 AND lines EQUAL 1 AND ${word} STREQUAL "ALL")
      continue()
    elseif(${word} IN_LIST flags)
      set(has_${${word}} TRUE)
    elseif(${word} IN_LIST sections)
      set(section ${${word}})
      set(has_${section} TRUE)
      if(section STREQUAL "COMMAND")
        math(EXPR lines "${lines} + 1")
        set(arguments_${lines} "")
      endif()
    elseif(section STREQUAL "COMMAND")
      list(APPEND arguments_${lines} ${index})
    elseif("${first_${section}}" STREQUAL "")
      string(CONCAT first_${section} "${${word}}")
    endif()
  endforeach()
  _hipcc_guard_share_style_with_appended()

  foreach(number RANGE ${lines})
    set(line_${number} "")
    if(number EQUAL 0)
      continue()
    endif()
    foreach(index IN LISTS arguments_${number})
      if(has_COMMAND_EXPAND_LISTS AND NOT _hipcc_guard_word_${index} MATCHES "^\\$<")
        set(item 0)
        foreach(text IN LISTS _hipcc_guard_word_${index})
          if(NOT text STREQUAL "")
            string(CONCAT text_${index}.${item} "${text}")
            list(APPEND line_${number} ${index}.${item})
          endif()
          math(EXPR item "${item} + 1")
        endforeach()
      else()
        string(CONCAT text_${index}.0 "${_hipcc_guard_word_${index}}")
        list(APPEND line_${number} ${index}.0)
      endif()
    endforeach()
  endforeach()
endmacro()

# Commands that are appended to a rule are quoted and expanded as that rule says.
macro(_hipcc_guard_share_style_with_appended)
  if(has_OUTPUT)
    cmake_path(ABSOLUTE_PATH first_OUTPUT BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" NORMALIZE OUTPUT_VARIABLE output)
    foreach(flag IN ITEMS VERBATIM COMMAND_EXPAND_LISTS)
      if(has_APPEND)
        get_property(has_${flag} GLOBAL PROPERTY "_HIPCC_GUARD_${flag}_${output}")
      else()
        set_property(GLOBAL PROPERTY "_HIPCC_GUARD_${flag}_${output}" ${has_${flag}})
      endif()
    endforeach()
  endif()
endmacro()

# Follows one command line as the shell and the launchers will. For each compiler that it runs, it
# adds the place where the guard belongs to `compiles`, and sets:
#
#   starts_PLACE    whether the place is the line's first
#   context_PLACE   the words of the line before it
#
# `script_compiles` becomes true if it has put the guard into a shell's script.
function(_hipcc_guard_find_compiles line)
  set(operators "&&|\\|\\||\\|")
  set(openers "")
  if(NOT has_VERBATIM)
    string(APPEND operators "|\\\\?;|\\$<SEMICOLON>|&")
    set(
      openers
      "("
      "{"
      "!"
      if
      then
      elif
      else
      do
    )
  endif()
  set(expected program)
  set(start "")
  set(context "")
  set(unexplained "")
  foreach(place IN LISTS line)
    string(CONCAT word "${text_${place}}")
    if(word MATCHES "^(${operators})$")
      set(expected program)
      set(start "")
    elseif(expected STREQUAL "shell-option" AND word MATCHES "^-[a-z]*c$")
      set(expected script)
    elseif(expected STREQUAL "script")
      _hipcc_guard_edit_script(word ${place})
      string(APPEND unexplained " ${word}")
      set(expected argument)
    elseif(expected MATCHES "^(argument|shell-option)$")
      string(APPEND unexplained " ${word}")
    elseif(expected STREQUAL "nothing")
      # The rest of a command that is of no interest.
    elseif(expected STREQUAL "launcher-value")
      set(expected launched)
    elseif(expected STREQUAL "cmake-mode" AND word STREQUAL "-E")
      set(expected cmake-tool)
    elseif(expected STREQUAL "cmake-tool" AND word MATCHES "^(env|time)$")
      set(expected launched)
    elseif(expected STREQUAL "cmake-tool" AND word STREQUAL "chdir")
      set(expected launcher-value)
    elseif(expected MATCHES "^(cmake-tool|program)$" AND word MATCHES "^(echo|echo_append|make_directory|mkdir)$")
      set(expected nothing)
    elseif(expected MATCHES "^cmake-")
      set(expected argument)
    elseif(expected STREQUAL "launched" AND word MATCHES "^(-u|--unset|--modify|-C|--chdir|-s|--signal|-f|-o)$")
      set(expected launcher-value)
    elseif(expected STREQUAL "launched" AND word MATCHES "^(-.*|[0-9][-0-9a-fx.,]*[smh]?)$")
      # An option or a number of the launcher's.
    elseif(word STREQUAL "")
      set(expected nothing)
    elseif(NOT word MATCHES "^[A-Za-z_][A-Za-z0-9_]*=" AND NOT word IN_LIST openers)
      _hipcc_guard_kind_of_program(kind "${word}")
      if(kind STREQUAL "guard" AND lacks_depfile)
        # A guard in front of it sees to the depfile, and takes over its settings.
        set(kind cache)
      endif()
      if(kind MATCHES "^(compiler|cache)$" AND start STREQUAL "")
        set(start ${place})
        set(context_${start} "${context}" PARENT_SCOPE)
      endif()
      if(kind STREQUAL "compiler")
        set(expected nothing)
        list(APPEND compiles ${start})
        list(FIND line ${start} position)
        string(COMPARE EQUAL ${position} 0 starts_line)
        set(starts_${start} ${starts_line} PARENT_SCOPE)
      elseif(kind MATCHES "^(cache|launcher)$")
        set(expected launched)
      elseif(kind STREQUAL "cmake")
        set(expected cmake-mode)
      elseif(kind STREQUAL "shell")
        set(expected shell-option)
      elseif(kind STREQUAL "guard")
        set(expected nothing)
      else()
        set(expected argument)
      endif()
    endif()
    string(APPEND context " ${word}")
  endforeach()

  if(
    unexplained MATCHES "clang|hipcc"
    AND unexplained MATCHES "--(offload-arch|genco|cuda-device-only)"
    AND NOT unexplained MATCHES "hip(cc)?-guard(\\.exe)? |CMAKE_HIP_COMPILER"
  )
    message(
      NOTICE
      "hipcc-guard: this command in ${CMAKE_CURRENT_SOURCE_DIR} may compile HIP through another "
      "program, and is not guarded. Make hip-guard its compiler.\n ${context}"
    )
  endif()
  set(compiles "${compiles}" PARENT_SCOPE)
  _hipcc_guard_keep_edits(${edited})
  set(script_compiles ${script_compiles} PARENT_SCOPE)
endfunction()

# Puts the guard and its settings before the word at PLACE.
function(_hipcc_guard_insert_guard place)
  hipcc_guard_command(guard)
  if(context_${place} MATCHES " ROCM_PATH=")
    list(FILTER guard EXCLUDE REGEX "^--guard-rocm=")
  endif()
  list(POP_FRONT guard program)
  _hipcc_guard_as_arguments(guard)
  if(NOT depfile_flags MATCHES "\\$<")
    _hipcc_guard_as_arguments(depfile_flags)
  endif()
  list(APPEND guard ${depfile_flags})
  string(CONCAT displaced "${text_${place}}")
  if(NOT starts_${place})
    _hipcc_guard_as_arguments(program)
  elseif(displaced MATCHES "^[A-Za-z0-9_.+:-]+$")
    # CMake takes a first word for an executable target if there is one, which may be made later.
    set(type "$<$<TARGET_EXISTS:${displaced}>:$<TARGET_PROPERTY:${displaced},TYPE>>")
    set(is_target "$<STREQUAL:${type},EXECUTABLE>")
    set(displaced "$<${is_target}:$<TARGET_FILE:${displaced}>>$<$<NOT:${is_target}>:${displaced}>")
  elseif(NOT displaced MATCHES "\\$[<(]|\"")
    _hipcc_guard_as_arguments(displaced)
  endif()

  string(REPLACE "." ";" place "${place}")
  list(GET place 0 index)
  list(GET place 1 item)
  if(has_COMMAND_EXPAND_LISTS AND NOT _hipcc_guard_word_${index} MATCHES "^\\$<")
    # Not with list(INSERT), which would drop the backslash of each escaped semicolon.
    set(rebuilt "")
    set(position 0)
    foreach(text IN LISTS _hipcc_guard_word_${index})
      if(position EQUAL item)
        string(APPEND rebuilt "${program};${guard};${displaced};")
      else()
        string(REPLACE ";" "\\;" text "${text}")
        string(APPEND rebuilt "${text};")
      endif()
      math(EXPR position "${position} + 1")
    endforeach()
    set(_hipcc_guard_word_${index} "${rebuilt}")
    _hipcc_guard_keep_edits(_hipcc_guard_word_${index})
  else()
    set(_hipcc_guard_before_${index} ${program} ${guard})
    set(_hipcc_guard_word_${index} "${displaced}")
    _hipcc_guard_keep_edits(_hipcc_guard_before_${index} _hipcc_guard_word_${index})
  endif()
endfunction()

# Puts the guard before each compiler in the text that `sh -c` gets at PLACE. It reads command by
# command, and stops at the first whose end it cannot be sure of. Sets OUT to the commands without a guard.
function(_hipcc_guard_edit_script out place)
  string(REGEX REPLACE "\\..*" "" index ${place})
  hipcc_guard_command(command)
  if(NOT depfile_flags MATCHES "\\$<")
    list(APPEND command ${depfile_flags})
  endif()
  _hipcc_guard_shell_text(guard ${command})
  set(rest "${text_${place}}")
  # CMake's regular expressions need stack for each character.
  string(LENGTH "${rest}" length)
  if(length GREATER 16384 OR NOT rest STREQUAL _hipcc_guard_word_${index} OR (NOT has_VERBATIM AND guard MATCHES "\""))
    return()
  endif()
  set(script "")
  set(unguarded "")
  set(whole_command "^([^\"'`\\#(<;&|\n]|\"[^\"\\`(]*\"|'[^']*')*(&&|\\|\\||[;|\n])")
  while(NOT rest STREQUAL "")
    set(part "${rest}")
    if(rest MATCHES "${whole_command}")
      set(part "${CMAKE_MATCH_0}")
    endif()
    string(LENGTH "${part}" length)
    string(SUBSTRING "${rest}" ${length} -1 rest)

    set(kind other)
    if(part MATCHES "^ *([^ =\"']*ccache +)?(\"[^\"]+\"|[^ =\"']+) ")
      _hipcc_guard_kind_of_program(kind "${CMAKE_MATCH_2}")
    endif()
    if(kind STREQUAL "compiler")
      string(APPEND script " ${guard}")
      set(script_compiles TRUE PARENT_SCOPE)
    else()
      string(APPEND unguarded "${part}")
    endif()
    string(APPEND script "${part}")
  endwhile()
  set(_hipcc_guard_word_${index} "${script}")
  _hipcc_guard_keep_edits(_hipcc_guard_word_${index})
  set(${out} "${unguarded}" PARENT_SCOPE)
endfunction()

# Makes the words in the variable LIST reach their program as they are. Without VERBATIM, CMake
# escapes a line's first word, and in the others only blanks.
function(_hipcc_guard_as_arguments list)
  if(NOT has_VERBATIM AND NOT CMAKE_HOST_WIN32)
    string(REGEX REPLACE "([][\"'`$&|()<>*?#~{}])" "\\\\\\1" words "${${list}}")
    string(REPLACE "$" "$$" words "${words}")
    set(${list} "${words}" PARENT_SCOPE)
  endif()
endfunction()
