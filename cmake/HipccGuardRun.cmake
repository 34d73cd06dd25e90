# The script that `hipcc-guard run` gives to each CMake configure with -C.
if(NOT CMAKE_VERSION VERSION_LESS 3.21)
  include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardSlots.cmake")
  _hipcc_guard_enter_project("${CMAKE_CURRENT_LIST_DIR}/HipccGuardRunProject.cmake")
endif()
