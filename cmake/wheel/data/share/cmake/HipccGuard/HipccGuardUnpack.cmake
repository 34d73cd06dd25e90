# Has the program that was installed with this file write its CMake package into the build folder,
# and sets OUT to that place. So the wheel holds no second copy of the package.
function(_hipcc_guard_unpack out)
  get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." ABSOLUTE)
  set(program "${prefix}/bin/hipcc-guard")
  if(CMAKE_HOST_WIN32)
    set(program "${prefix}/Scripts/hipcc-guard.exe")
  endif()
  set(folder "${CMAKE_BINARY_DIR}/CMakeFiles/hipcc-guard/package")
  execute_process(
    COMMAND "${program}" cmake-dir --to "${folder}"
    OUTPUT_QUIET
    ERROR_VARIABLE error
    RESULT_VARIABLE status
  )
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${program} did not write its CMake files (${status}). Install hipcc-guard again.\n${error}")
  endif()
  set(${out} "${folder}" PARENT_SCOPE)
endfunction()
