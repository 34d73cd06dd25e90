cmake_minimum_required(VERSION 3.21)
project(filters HIP)

add_library(filters SHARED ../../kernels/filters.cpp)
set_source_files_properties(../../kernels/filters.cpp PROPERTIES LANGUAGE HIP COMPILE_OPTIONS -nogpuinc)
install(TARGETS filters DESTINATION filters)
