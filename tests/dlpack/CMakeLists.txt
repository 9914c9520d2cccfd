# Tests of dlpack.hpp, against whichever dlpack.h is found. tests/dlpack/check runs them against
# an old and a new one.
find_path(TENSORHOP_DLPACK_INCLUDE_DIR dlpack/dlpack.h DOC "The folder that holds dlpack/dlpack.h")
if(NOT TENSORHOP_DLPACK_INCLUDE_DIR)
  message(NOTICE "Skipping the DLPack tests: there is no dlpack/dlpack.h. Install libdlpack-dev.")
  return()
endif()

tensorhop_add_test(dlpack_tests dlpack_test.cpp dlpack_gpu_test.cpp)
target_include_directories(dlpack_tests SYSTEM PRIVATE ${TENSORHOP_DLPACK_INCLUDE_DIR})
