# CMake takes the architectures from CUDAARCHS, and pybind11 from the build's environment.
cmake_minimum_required(VERSION 3.20)
project(scale CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(nightwheel_scale NO_EXTRAS module.cpp kernel.cu)
install(TARGETS nightwheel_scale DESTINATION .)
