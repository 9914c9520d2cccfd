# Tests that run the command against real pools.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
tensorhop_add_test(command_tests ${sources})
tensorhop_use_library(command_tests)
target_compile_definitions(command_tests PRIVATE
  COMMAND_PROGRAM="$<TARGET_FILE:tensorhop_command>")
add_dependencies(command_tests tensorhop_command)
