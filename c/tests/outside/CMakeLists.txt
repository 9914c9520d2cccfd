# A user's project in C++17 without exceptions. c/check copies it out of the checkout.
cmake_minimum_required(VERSION 3.21)
project(outside CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(tensorhop 0.2 REQUIRED COMPONENTS c)
add_executable(old old.cpp)
target_link_libraries(old PRIVATE tensorhop::c)
target_compile_options(old PRIVATE -fno-exceptions -fno-rtti)

if(TARGET tensorhop::boost)
  message(FATAL_ERROR "The C interface has looked for Boost.")
endif()
