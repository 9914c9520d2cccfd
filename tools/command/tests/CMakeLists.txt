# Tests that run the command against real pools, compiled as one unit.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
tensorhop_add_test(command_tests ${sources})
set_target_properties(command_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(command_tests PRIVATE
  TENSORHOP_COMMAND="$<TARGET_FILE:tensorhop_command>")
add_dependencies(command_tests tensorhop_command)
