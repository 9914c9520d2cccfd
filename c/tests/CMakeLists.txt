# The tests of the C interface, and the host of its example. c/check gives the flags.
cmake_minimum_required(VERSION 3.21)
project(tensorhop_c_tests LANGUAGES C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(TENSORHOP_BUILD_C ON)
set(TENSORHOP_INSTALL ON)
add_subdirectory(../.. library)

enable_testing()
add_library(harness OBJECT harness.c)
target_compile_definitions(harness PUBLIC _POSIX_C_SOURCE=200809L)
target_include_directories(harness SYSTEM PUBLIC ${TENSORHOP_DLPACK_INCLUDE_DIR})
target_link_libraries(harness PUBLIC tensorhop::c)
foreach(name IN ITEMS argument call channel tensor)
  add_executable(${name}_test ${name}_test.c)
  target_link_libraries(${name}_test PRIVATE harness)
  # The library needs the C++ half of the sanitizers' runtime, which lies in the program.
  set_target_properties(${name}_test PROPERTIES LINKER_LANGUAGE CXX)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endforeach()

# It saves time by linking the cold code that was compiled for the library.
add_executable(host EXCLUDE_FROM_ALL ../../examples/languages/host.cpp)
target_link_libraries(host PRIVATE tensorhop::tensorhop tensorhop_c_cold)
target_compile_definitions(host PRIVATE TENSORHOP_COMPILED)
