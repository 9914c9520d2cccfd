find_package(GTest REQUIRED)
find_package(Threads REQUIRED)

# Builds every test program.
add_custom_target(tests)

# The harness, with main().
add_library(test_support STATIC EXCLUDE_FROM_ALL
  support/checks.cpp support/child.cpp support/machine.cpp support/main.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC tensorhop_dev GTest::gtest Threads::Threads)
set_target_properties(test_support PROPERTIES UNITY_BUILD ON)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  target_compile_definitions(test_support PRIVATE TENSORHOP_TEST_EMULATOR="${emulator}")
endif()

# tensorhop_add_test(NAME SOURCES...): a GoogleTest program on the harness, known to CTest.
function(tensorhop_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(tests ${name})
  # Here, since the module sets a variable that a caller outside this folder would not see.
  include(GoogleTest)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

# Every translation unit pays for the whole library, so the files are compiled in two batches.
# Names in their unnamed namespaces must therefore differ from file to file.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
list(APPEND sources cuda/without_cuda_test.cpp)
list(LENGTH sources count)
math(EXPR batch "(${count} + 1) / 2")
tensorhop_add_test(api_tests ${sources} support/probes.cpp)
target_link_libraries(api_tests PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(api_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${batch})
set_source_files_properties(support/probes.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The harness stays header-only, so this also shows that one program can have files of both kinds.
option(TENSORHOP_TEST_COMPILED "Build the API's tests with TENSORHOP_COMPILED" OFF)
if(TENSORHOP_TEST_COMPILED)
  target_link_libraries(api_tests PRIVATE tensorhop_compiled)
endif()

# The Threads suite alone, so that a ThreadSanitizer build need not compile the rest.
file(GLOB threads_sources CONFIGURE_DEPENDS threads*_test.cpp)
add_executable(threads_tests EXCLUDE_FROM_ALL ${threads_sources})
target_link_libraries(threads_tests PRIVATE test_support)
set_target_properties(threads_tests PROPERTIES UNITY_BUILD ON)

foreach(folder crash dlpack fuzz model internal)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
