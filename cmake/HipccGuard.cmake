# For -DCMAKE_PROJECT_INCLUDE: loads the package, and guards every target of an unchanged project.
include("${CMAKE_CURRENT_LIST_DIR}/HipccGuardConfig.cmake")
hipcc_guard_project()
