# tensorhop_add_compiled(NAME): makes a static library to link in place of tensorhop::tensorhop.
# It compiles the cold code once, with the calling project's flags.
function(tensorhop_add_compiled name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <tensorhop/compiled.cpp>\n")
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PUBLIC tensorhop::tensorhop)
  target_compile_definitions(${name} PUBLIC TENSORHOP_COMPILED)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
endfunction()
