cmake_minimum_required(VERSION 3.16)
project(layer C)

find_package(Tilewright REQUIRED)

add_executable(layer main.c)
target_link_libraries(layer PRIVATE Tilewright::tilewright)
