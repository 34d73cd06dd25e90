# Ends a trial of HipccGuardProjectToolchain.cmake at its first project(), and writes down what the project has set by
# then. Each value has a file of its own, named by the digest of its name.
get_cmake_property(_hipcc_guard_names VARIABLES)
list(FILTER _hipcc_guard_names EXCLUDE REGEX "^(_hipcc_guard|CMAKE_MATCH_)")
foreach(
  _hipcc_guard_name
  IN
  ITEMS COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS LINK_DIRECTORIES
)
  get_directory_property(property.${_hipcc_guard_name} ${_hipcc_guard_name})
  list(APPEND _hipcc_guard_names property.${_hipcc_guard_name})
endforeach()
foreach(_hipcc_guard_name IN LISTS _hipcc_guard_names)
  string(MD5 _hipcc_guard_digest "${_hipcc_guard_name}")
  file(WRITE "${_hipcc_guard_results}/${_hipcc_guard_digest}" "${${_hipcc_guard_name}}")
endforeach()
file(WRITE "${_hipcc_guard_results}/names" "${_hipcc_guard_names}")
message(FATAL_ERROR "This trial has gone as far as it must")
