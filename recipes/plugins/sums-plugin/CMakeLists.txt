# CMake takes the architectures from CUDAARCHS, which Nightwheel sets.
cmake_minimum_required(VERSION 3.20)
project(sums_plugin CUDA)

add_library(sums MODULE sums.cu)
install(TARGETS sums DESTINATION nightwheel_sums_plugin)
