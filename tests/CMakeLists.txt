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

# tensorhop_add_test(NAME SOURCES...): a GoogleTest program on the harness, known to CTest. It is
# one unit, so the names in its files' unnamed namespaces must differ.
function(tensorhop_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_dependencies(tests ${name})
  # Here, since the module sets a variable that a caller outside this folder would not see.
  include(GoogleTest)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

# The probes replace operator new and the clock, so only the programs that use them link them.
add_library(test_probes OBJECT EXCLUDE_FROM_ALL support/probes.cpp)
target_link_libraries(test_probes PUBLIC test_support ${CMAKE_DL_LIBS})

# Each of these folders is one program. They share the cold code, while the harness and the programs
# of the folders further down are header-only.
foreach(folder pool tensor channel service workers cache batch whole threads)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  tensorhop_add_test(${folder}_tests ${sources})
  tensorhop_use_library(${folder}_tests)
endforeach()
target_sources(pool_tests PRIVATE cuda/without_cuda_test.cpp)
target_link_libraries(channel_tests PRIVATE test_probes)
target_link_libraries(whole_tests PRIVATE test_probes)

foreach(folder crash dlpack fuzz internal plugins)
  add_subdirectory(${folder})
endforeach()
