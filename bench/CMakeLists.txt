find_package(benchmark 1.7 REQUIRED)

add_executable(tensorhop_bench
  main.cpp
  cases/batching.cpp
  cases/broadcast.cpp
  cases/cache.cpp
  cases/calls.cpp
  cases/counts.cpp
  cases/crowds.cpp
  cases/event_loop.cpp
  cases/gateway.cpp
  cases/scale.cpp
  cases/memory.cpp
  cases/interpreter.cpp
  cases/python.cpp
  cases/python_jobs.cpp
  cases/serving.cpp
  cases/startup.cpp
  cases/transport.cpp
  cases/waiting.cpp
  contenders/boost.cpp
  contenders/floor.cpp
  contenders/iceoryx.cpp
  contenders/iceoryx2.cpp
  contenders/kernel.cpp
  contenders/tensorhop_broadcast.cpp
  contenders/tensorhop_call.cpp
  contenders/tensorhop_channel.cpp
  contenders/tensorhop_pool.cpp
  contenders/zeromq.cpp
  frame/json.cpp
  frame/machine.cpp
  frame/process.cpp
  frame/results.cpp
  frame/rounds.cpp
  frame/scratch.cpp
  frame/table.cpp
  work/traffic.cpp)
target_include_directories(tensorhop_bench PRIVATE .)
target_link_libraries(tensorhop_bench PRIVATE tensorhop_dev benchmark::benchmark)
tensorhop_use_packages(tensorhop_bench CLI11 nlohmann_json)
add_custom_target(bench DEPENDS tensorhop_bench)

# The benchmark compiles this file itself; the target is for editors and linters.
add_library(tensorhop_compile_probe OBJECT EXCLUDE_FROM_ALL cases/compile_probe.cpp)
target_link_libraries(tensorhop_compile_probe PRIVATE tensorhop_dev)
set(include_path ${PROJECT_SOURCE_DIR}/include ${tensorhop_boost_folders})
list(JOIN include_path ":" include_path)
set_property(SOURCE cases/startup.cpp PROPERTY COMPILE_DEFINITIONS
  BENCH_COMPILER="${CMAKE_CXX_COMPILER}"
  BENCH_INCLUDE_PATH="${include_path}"
  BENCH_COMPILE_PROBE="${CMAKE_CURRENT_SOURCE_DIR}/cases/compile_probe.cpp")

# The benchmark runs this program under callgrind.
add_executable(tensorhop_hop_probe cases/hop_probe.cpp)
target_include_directories(tensorhop_hop_probe PRIVATE .)
target_link_libraries(tensorhop_hop_probe PRIVATE tensorhop_dev)
add_dependencies(tensorhop_bench tensorhop_hop_probe)
find_program(VALGRIND valgrind)
set_property(SOURCE cases/counts.cpp PROPERTY COMPILE_DEFINITIONS
  BENCH_HOP_PROBE="$<TARGET_FILE:tensorhop_hop_probe>"
  BENCH_VALGRIND="$<$<BOOL:${VALGRIND}>:${VALGRIND}>")

# Without the C interface this contender is skipped, and its target is for editors and linters.
add_library(tensorhop_bench_c OBJECT EXCLUDE_FROM_ALL contenders/tensorhop_c.cpp)
target_include_directories(tensorhop_bench_c PRIVATE . ${PROJECT_SOURCE_DIR}/c/include)
target_link_libraries(tensorhop_bench_c PRIVATE tensorhop_dev)
if(TENSORHOP_BUILD_C)
  target_link_libraries(tensorhop_bench PRIVATE tensorhop_bench_c tensorhop::c)
  set_property(SOURCE cases/transport.cpp PROPERTY COMPILE_DEFINITIONS BENCH_HAS_C)
endif()

string(REPLACE GNU GCC compiler ${CMAKE_CXX_COMPILER_ID})
set(software "${compiler} ${CMAKE_CXX_COMPILER_VERSION}, Boost ${Boost_VERSION}")

# Each peer below is optional. The benchmark names those that it had to skip.
find_path(ZEROMQ_INCLUDE_DIR zmq.h)
find_library(ZEROMQ_LIBRARY zmq)
if(ZEROMQ_INCLUDE_DIR AND ZEROMQ_LIBRARY)
  target_include_directories(tensorhop_bench SYSTEM PRIVATE ${ZEROMQ_INCLUDE_DIR})
  target_link_libraries(tensorhop_bench PRIVATE ${ZEROMQ_LIBRARY})
  set_property(SOURCE contenders/zeromq.cpp PROPERTY COMPILE_DEFINITIONS BENCH_HAS_ZEROMQ)
  file(STRINGS ${ZEROMQ_INCLUDE_DIR}/zmq.h version REGEX "define ZMQ_VERSION_(MAJOR|MINOR|PATCH) ")
  list(TRANSFORM version REPLACE "[^0-9]" "")
  list(JOIN version "." version)
  string(APPEND software ", ZeroMQ ${version}")
endif()

find_package(iceoryx_posh 2.0 CONFIG QUIET)
find_program(ICEORYX_ROUDI iox-roudi)
if(iceoryx_posh_FOUND AND ICEORYX_ROUDI)
  target_link_libraries(tensorhop_bench PRIVATE iceoryx_posh::iceoryx_posh)
  set_property(SOURCE contenders/iceoryx.cpp PROPERTY COMPILE_DEFINITIONS
    BENCH_ROUDI="${ICEORYX_ROUDI}")
  string(APPEND software ", iceoryx ${iceoryx_posh_VERSION}")
endif()

option(TENSORHOP_BENCH_ICEORYX2 "Build the iceoryx2 contender if cargo is installed" ON)
find_program(CARGO cargo HINTS $ENV{HOME}/.cargo/bin)
set(cargo_folder ${CMAKE_CURRENT_BINARY_DIR}/cargo)
set_property(SOURCE contenders/iceoryx2.cpp PROPERTY COMPILE_DEFINITIONS
  BENCH_ICEORYX2_PROGRAM="${cargo_folder}/release/iceoryx2_peer")
if(TENSORHOP_BENCH_ICEORYX2 AND CARGO)
  # An old cargo or no network must not stop the other benchmarks.
  add_custom_target(tensorhop_bench_iceoryx2
    COMMAND ${CARGO} build --quiet --release --locked --target-dir ${cargo_folder}
      || ${CMAKE_COMMAND} -E echo "iceoryx2 did not build, and will be skipped"
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/iceoryx2
    COMMENT "Building the iceoryx2 contender (some minutes, the first time)")
  add_dependencies(bench tensorhop_bench_iceoryx2)
  file(STRINGS iceoryx2/Cargo.toml version REGEX "^iceoryx2 = ")
  string(REGEX MATCH "[0-9]+\\.[0-9.]+" version "${version}")
  string(APPEND software ", iceoryx2 ${version}")
endif()

set(TENSORHOP_BENCH_GATEWAY ${PROJECT_SOURCE_DIR}/build/gateway CACHE PATH
  "A build folder that has the targets tensorhop_gateway and gateway_bench_peer")
set_property(SOURCE cases/gateway.cpp PROPERTY COMPILE_DEFINITIONS
  BENCH_GATEWAY_FOLDER="${TENSORHOP_BENCH_GATEWAY}/tools/gateway")

set(TENSORHOP_BENCH_PYTHON ${PROJECT_SOURCE_DIR}/build/python/bench CACHE PATH
  "The folder that bench/python/prepare writes")
set_property(SOURCE cases/interpreter.cpp PROPERTY COMPILE_DEFINITIONS
  BENCH_PYTHON_PREPARED="${TENSORHOP_BENCH_PYTHON}"
  BENCH_PYTHON_PROGRAMS="${CMAKE_CURRENT_SOURCE_DIR}/python")
if(EXISTS ${TENSORHOP_BENCH_PYTHON}/versions)
  file(STRINGS ${TENSORHOP_BENCH_PYTHON}/versions versions
    REGEX "^(Python|numpy|torch|faster_fifo|joblib|spdl|litserve|mosec) ")
  list(JOIN versions ", " versions)
  string(APPEND software ", ${versions}")
endif()

set_property(SOURCE main.cpp frame/json.cpp PROPERTY COMPILE_DEFINITIONS
  BENCH_SOFTWARE="${software}")
