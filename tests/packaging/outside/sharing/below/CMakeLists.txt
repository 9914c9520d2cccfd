add_library(harmless INTERFACE IMPORTED)
target_compile_definitions(harmless INTERFACE HARMLESS)
add_host(alike harmless m)
file(CONFIGURE OUTPUT plain.c CONTENT "int plain;\n")
target_sources(alike PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/plain.c)
target_compile_options(alike PRIVATE -Wall -Werror)
tensorhop_compile_once(alike PRECOMPILE)

add_library(settings INTERFACE)
add_host(checked settings)

add_library(old_abi INTERFACE IMPORTED)
target_compile_options(old_abi INTERFACE -D_GLIBCXX_USE_CXX11_ABI=0)
add_host(imported old_abi)

add_host(sanitized)
target_compile_options(sanitized PRIVATE -fsanitize=thread)
