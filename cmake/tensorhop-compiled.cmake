# tensorhop_compile_once(TARGET): compiles the cold code in one more file of TARGET, and not in each
# of its others. A library of its own could be built with another ABI or another visibility, and
# would then link, but disagree with TARGET on layouts or on which static variables they share.
function(tensorhop_compile_once target)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/tensorhop_compiled.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <tensorhop/compiled.cpp>\n")
  target_sources(${target} PRIVATE ${source})
  target_compile_definitions(${target} PRIVATE TENSORHOP_COMPILED)
endfunction()
