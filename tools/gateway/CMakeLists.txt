find_package(Protobuf REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(simdjson REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(gateway_messages STATIC)
foreach(name health inference reflection)
  add_custom_command(OUTPUT ${generated}/${name}.pb.cc ${generated}/${name}.pb.h
    COMMAND protobuf::protoc --cpp_out=${generated} ${name}.proto
    DEPENDS ${name}.proto
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  target_sources(gateway_messages PRIVATE ${generated}/${name}.pb.cc)
endforeach()
target_compile_features(gateway_messages PUBLIC cxx_std_20)
target_include_directories(gateway_messages SYSTEM PUBLIC ${generated})
target_link_libraries(gateway_messages PUBLIC PkgConfig::GRPC protobuf::libprotobuf)

add_executable(tensorhop_gateway main.cpp metrics.cpp)
set_target_properties(tensorhop_gateway PROPERTIES OUTPUT_NAME tensorhop-gateway)
target_include_directories(tensorhop_gateway PRIVATE .)
target_link_libraries(tensorhop_gateway PRIVATE tensorhop_dev gateway_messages OpenSSL::SSL
  simdjson::simdjson)
tensorhop_use_packages(tensorhop_gateway CLI11 nlohmann_json)

if(TENSORHOP_INSTALL)
  install(TARGETS tensorhop_gateway RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR} OPTIONAL)
endif()

add_executable(gateway_demo EXCLUDE_FROM_ALL demo.cpp)
target_link_libraries(gateway_demo PRIVATE tensorhop_dev)
target_compile_definitions(gateway_demo PRIVATE GATEWAY="$<TARGET_FILE:tensorhop_gateway>")
add_dependencies(gateway_demo tensorhop_gateway)

# The benchmarks' clients, and their plain gRPC server.
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin)
if(GRPC_CPP_PLUGIN)
  add_custom_command(OUTPUT ${generated}/inference.grpc.pb.cc ${generated}/inference.grpc.pb.h
    COMMAND protobuf::protoc --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} --grpc_out=${generated}
      inference.proto
    DEPENDS inference.proto
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(SOURCE ${generated}/inference.grpc.pb.cc PROPERTY COMPILE_OPTIONS
    -w -fno-sanitize=all)
  add_executable(gateway_bench_peer EXCLUDE_FROM_ALL
    ${PROJECT_SOURCE_DIR}/bench/gateway/peer.cpp ${generated}/inference.grpc.pb.cc)
  target_include_directories(gateway_bench_peer PRIVATE . ${PROJECT_SOURCE_DIR}/bench)
  target_link_libraries(gateway_bench_peer PRIVATE tensorhop_dev gateway_messages OpenSSL::SSL)
endif()

# The `check` script beside this file builds and runs these.
add_executable(gateway_test_machine EXCLUDE_FROM_ALL tests/machine.cpp)
target_link_libraries(gateway_test_machine PRIVATE tensorhop_dev)
tensorhop_compile_once(tensorhop_gateway gateway_demo gateway_test_machine)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_executable(gateway_fuzzer EXCLUDE_FROM_ALL tests/fuzzer.cpp)
  target_include_directories(gateway_fuzzer PRIVATE .)
  target_link_libraries(gateway_fuzzer PRIVATE tensorhop_dev gateway_messages simdjson::simdjson)
  tensorhop_use_packages(gateway_fuzzer nlohmann_json)
  set(sanitizers -fsanitize=fuzzer,address,undefined)
  target_compile_options(gateway_fuzzer PRIVATE ${sanitizers} -fno-sanitize-recover=all)
  target_link_options(gateway_fuzzer PRIVATE ${sanitizers})
endif()
