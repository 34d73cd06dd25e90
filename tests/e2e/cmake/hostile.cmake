# Custom commands that run no compiler. Their rules must be the same with and without the guard.
set(VAR expanded)
foreach(name IN ITEMS word flags lines output section edited compiles ARGV7 _hipcc_guard_other)
  set(${name} "the project's own")
endforeach()

add_custom_command(OUTPUT words
  COMMAND echo "" "a;b" "a\\;b" "[" "]" "]=]" "[[x" "\\" "a\\" "\"" "\${VAR}" "@VAR@" "$ENV{HOME}" "\$ENV{HOME}" "#" "(" ")"
  COMMAND echo PARENT_SCOPE CACHE FORCE NOT "\${ARGV0}" "\${ARGN}" "two words" "$<CONFIG>" "$<1:a;b>" é ";" ""
  COMMAND ""
  COMMAND
  COMMAND cd .. && echo clang++ | cat > words || true
  COMMAND echo ";" clang++
  COMMENT "a;b [ \${VAR}" VERBATIM)
add_custom_command(OUTPUT words APPEND COMMAND echo ARGS "" clang++)
add_custom_command(OUTPUT shell
  COMMAND for x in a b \; do echo $$x clang++ \; done
  COMMAND ( cd .. && X=clang++ make CC=clang++ $(JOBS) ) 2>&1
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" DEPENDS words)
add_custom_command(OUTPUT lists COMMAND "echo;;a\\;b;clang++" "$<$<CONFIG:Debug>:a;b>" "" COMMAND_EXPAND_LISTS VERBATIM)
add_custom_command(OUTPUT arguments
  COMMAND "${CMAKE_COMMAND}" -E copy /usr/bin/clang++ clang
  COMMAND "${CMAKE_COMMAND}" -E echo clang++
  COMMAND "${CMAKE_COMMAND}" -E env CC=clang++ make clang
  COMMAND "${CMAKE_COMMAND}" -E chdir clang make
  COMMAND "${CMAKE_COMMAND}" -DCC=clang++ -P script.cmake
  COMMAND env -u clang true
  COMMAND command -v hipcc
  COMMAND sh -c "echo 'a; clang++ x' \"b && clang++ x\" \\; clang++ x # ; clang++ x" clang++
  COMMAND sh -c "cat <<END; clang++ x" COMMAND sh -c "" COMMAND sh clang++
  COMMAND ccache gcc -c clang
  COMMAND clang-format-22 x COMMAND clang-tidy x COMMAND git-clang x COMMAND /opt/clang/ld x
  COMMAND "$<IF:$<STREQUAL:a,clang>,true,false>"
  DEPENDS "${CMAKE_CURRENT_LIST_FILE}" COMMENT clang++ VERBATIM)
# Under Ninja, CMP0116 decides how this is written.
add_custom_command(OUTPUT depends COMMAND touch depends DEPFILE depends.d)
add_custom_target(${PREFIX}all-of-them ALL echo "" clang++ COMMAND echo "a;b" DEPENDS shell lists arguments depends)
add_custom_command(TARGET ${PREFIX}all-of-them POST_BUILD COMMAND echo "" "[;" VERBATIM)
add_custom_target(${PREFIX}empty)
ADD_CUSTOM_TARGET(${PREFIX}capitals COMMAND ${PREFIX}empty)
