# These programs define tensorhop::detail::step(). Every unit in them that includes the library
# needs TENSORHOP_TEST_STEPS, so they cannot share the precompiled header. The harness includes only
# error.hpp, which has no steps. Each program is one unit.

file(GLOB scenarios CONFIGURE_DEPENDS *_test.cpp)
tensorhop_add_test(crash_tests checkers/checker.cpp trial.cpp stage.cpp ${scenarios})

add_executable(tensorhop_soak
  checkers/checker.cpp soak/soak.cpp soak/soak_players.cpp soak/soak_workers.cpp)
target_include_directories(tensorhop_soak PRIVATE ..)
target_link_libraries(tensorhop_soak PRIVATE tensorhop_dev)
tensorhop_use_packages(tensorhop_soak CLI11)
set_target_properties(tensorhop_soak PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(tests tensorhop_soak)
add_test(NAME Soak.AccountsForEveryMessage COMMAND tensorhop_soak --kills 500 --seed 1)
set_tests_properties(Soak.AccountsForEveryMessage PROPERTIES TIMEOUT 300)

foreach(program crash_tests tensorhop_soak)
  target_compile_definitions(${program} PRIVATE TENSORHOP_TEST_STEPS)
endforeach()
