# Shows the ROCm root in HIPCC_GUARD_ROCM to the project's searches and to other tools.

# Sets OUT to the root that the compiler must be told of, or to "" if it finds that by itself. Debian's and Fedora's
# clang no longer find their device libraries once they are told a root.
function(_hipcc_guard_root_to_name out)
  get_filename_component(root "${HIPCC_GUARD_ROCM}" REALPATH)
  get_filename_component(own "${_HIPCC_GUARD_COMPILERS_OWN_ROCM}" REALPATH)
  if(root STREQUAL "/usr" OR (_HIPCC_GUARD_COMPILERS_OWN_ROCM AND root STREQUAL own AND EXISTS "${own}/include/hip"))
    set(${out} "" PARENT_SCOPE)
  else()
    set(${out} "${HIPCC_GUARD_ROCM}" PARENT_SCOPE)
  endif()
endfunction()

# Sets OUT to the folder of the device libraries if clang may not find it (TheRock's layout), or to "".
function(_hipcc_guard_hidden_device_libs out)
  set(folder "${HIPCC_GUARD_ROCM}/lib/llvm/amdgcn/bitcode")
  if(EXISTS "${HIPCC_GUARD_ROCM}/amdgcn/bitcode" OR NOT EXISTS "${folder}")
    set(folder "")
  endif()
  set(${out} "${folder}" PARENT_SCOPE)
endfunction()

# For the project's own search, and for the compiler while CMake tries it. In the build the guard
# does the same.
function(_hipcc_guard_offer_rocm)
  if(NOT HIPCC_GUARD_ROCM)
    return()
  endif()
  set_property(GLOBAL PROPERTY _HIPCC_GUARD_OFFERS_ROCM TRUE)
  _hipcc_guard_root_to_name(named_root)
  if(named_root)
    set(ENV{ROCM_PATH} "${named_root}")
  endif()
  _hipcc_guard_hidden_device_libs(device_libs)
  if(device_libs AND (named_root OR DEFINED ENV{ROCM_PATH}) AND NOT DEFINED ENV{HIP_DEVICE_LIB_PATH})
    set(ENV{HIP_DEVICE_LIB_PATH} "${device_libs}")
  endif()

  # A root may hold other software too, as a conda environment does. So the root is no prefix for
  # searches: only the folders of ROCm's own packages are, and its programs are the last resort.
  set(own "^(hip|roc|amd|hsa|rccl|miopen|migraphx|mivisionx|composable_?kernel|rpp|tensile|origami|aotriton)")
  set(prefixes "")
  string(REGEX REPLACE "[][*?]" "[\\0]" root_pattern "${HIPCC_GUARD_ROCM}")
  foreach(pattern IN ITEMS lib*/cmake/* lib/*/cmake/* share/cmake/* share/*/cmake)
    file(GLOB packages "${root_pattern}/${pattern}")
    foreach(package IN LISTS packages)
      string(REGEX MATCH "([^/]+)(/cmake)?$" name "${package}")
      string(TOLOWER "${name}" name)
      if(name MATCHES "${own}" AND NOT name MATCHES "^rocksdb")
        list(APPEND prefixes "${package}")
      endif()
    endforeach()
  endforeach()
  # A root that the compiler is told of must win over the system's. Any other only helps where CMake would find nothing.
  if(named_root)
    cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST earlier)
  else()
    set(earlier ${CMAKE_SYSTEM_PREFIX_PATH})
  endif()
  list(PREPEND prefixes ${earlier})
  list(REMOVE_DUPLICATES prefixes)
  if(named_root)
    cmake_path(CONVERT "${prefixes}" TO_NATIVE_PATH_LIST prefixes)
    set(ENV{CMAKE_PREFIX_PATH} "${prefixes}")
  else()
    set(CMAKE_SYSTEM_PREFIX_PATH "${prefixes}" PARENT_SCOPE)
  endif()
  if(NOT "${HIPCC_GUARD_ROCM}/bin" IN_LIST CMAKE_SYSTEM_PROGRAM_PATH)
    set(CMAKE_SYSTEM_PROGRAM_PATH ${CMAKE_SYSTEM_PROGRAM_PATH} "${HIPCC_GUARD_ROCM}/bin" PARENT_SCOPE)
  endif()
endfunction()

# Names the root in the options of TARGET's HIP compiles. Tools that read compile_commands.json, such
# as clang-tidy, do not run the guard, and would not find it otherwise.
function(_hipcc_guard_name_rocm_in_flags target)
  get_target_property(binary_directory ${target} BINARY_DIR)
  _hipcc_guard_root_to_name(named_root)
  # The root that the compiler finds by itself is named only where that cannot change what it finds.
  get_directory_property(used_root DIRECTORY "${binary_directory}" DEFINITION CMAKE_HIP_COMPILER_ROCM_ROOT)
  if(
    NOT IS_DIRECTORY "${HIPCC_GUARD_ROCM}"
    OR NOT (named_root OR (used_root STREQUAL HIPCC_GUARD_ROCM AND EXISTS "${HIPCC_GUARD_ROCM}/amdgcn/bitcode"))
  )
    return()
  endif()
  get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
  get_property(old_options TARGET ${target} PROPERTY COMPILE_FLAGS)
  get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
  _hipcc_guard_hidden_device_libs(device_libs)
  foreach(language IN ITEMS HIP CXX)
    get_directory_property(flags DIRECTORY "${binary_directory}" DEFINITION CMAKE_${language}_FLAGS)
    string(APPEND flags " ${options} ${old_options}")
    if(language STREQUAL "CXX" AND NOT flags MATCHES "-x[ ;]?hip" AND NOT "hip::device" IN_LIST libraries)
      continue()
    endif()
    set(is_clang "$<COMPILE_LANG_AND_ID:${language},Clang>")
    if(NOT flags MATCHES "--rocm-path")
      target_compile_options(${target} BEFORE PRIVATE "$<${is_clang}:--rocm-path=${HIPCC_GUARD_ROCM}>")
    endif()
    if(
      device_libs
      AND NOT flags MATCHES "--rocm-path|device-lib-path"
      AND "$ENV{HIP_DEVICE_LIB_PATH}" STREQUAL device_libs
    )
      target_compile_options(${target} BEFORE PRIVATE "$<${is_clang}:--rocm-device-lib-path=${device_libs}>")
    endif()
  endforeach()
endfunction()
