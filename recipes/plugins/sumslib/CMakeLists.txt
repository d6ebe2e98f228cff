cmake_minimum_required(VERSION 3.18)
project(sumslib C)

add_library(sums MODULE sums.c)
install(TARGETS sums DESTINATION nightwheel_sumslib)
