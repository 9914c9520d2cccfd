add_executable(tensorhop_command main.cpp)
set_target_properties(tensorhop_command PROPERTIES
  OUTPUT_NAME tensorhop RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
tensorhop_use_library(tensorhop_command)
tensorhop_use_packages(tensorhop_command CLI11 nlohmann_json)

if(TENSORHOP_INSTALL)
  # Optional, so that the headers can still be installed without building anything.
  install(TARGETS tensorhop_command RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR} OPTIONAL)
endif()

if(TENSORHOP_BUILD_TESTS)
  add_subdirectory(tests)
endif()
