# Several copies of the library in one process. The program exports nothing, and loads the others.
tensorhop_add_test(plugins_tests copies_test.cpp)
tensorhop_use_library(plugins_tests)
target_link_libraries(plugins_tests PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(plugins_tests PRIVATE PLUGINS="${CMAKE_CURRENT_BINARY_DIR}")

function(add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE tensorhop_dev)
  add_dependencies(plugins_tests ${name})
endfunction()

# One object as two plug-ins: one exports everything, and a version script seals the other.
add_library(plugin_object OBJECT libraries/alike.cpp)
target_link_libraries(plugin_object PRIVATE tensorhop_dev)
set_target_properties(plugin_object PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_plugin(plugin_open $<TARGET_OBJECTS:plugin_object>)
add_plugin(plugin_sealed $<TARGET_OBJECTS:plugin_object>)
file(CONFIGURE OUTPUT sealed.map CONTENT "{ global: alike; local: *; };")
target_link_options(plugin_sealed PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/sealed.map)

# The same release for another standard library, as extensions of older PyTorch are built.
add_plugin(plugin_old_abi libraries/old_abi.cpp)
target_compile_definitions(plugin_old_abi PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
set_target_properties(plugin_old_abi PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_plugin(plugin_initialiser libraries/initialiser.cpp)

# A build in which one limit differs, and with it the layout. It exports everything too.
set(limits tensorhop/detail/basics/limits.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/${limits})
file(READ ${PROJECT_SOURCE_DIR}/include/${limits} text)
string(REGEX REPLACE "max_buffers = [^;]+" "max_buffers = 1U << 10" text "${text}")
file(CONFIGURE OUTPUT changed/${limits} CONTENT "${text}" @ONLY)
add_plugin(plugin_other_build libraries/other_build.cpp)
target_include_directories(plugin_other_build BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/changed)

add_test(NAME Copies.ShareNoVariableThroughTheLinker
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/merged_symbols.sh $<TARGET_FILE:plugin_open>)
set_tests_properties(Copies.ShareNoVariableThroughTheLinker PROPERTIES TIMEOUT 60 LABELS source)
