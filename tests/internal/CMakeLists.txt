# Tests of tensorhop::detail.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
tensorhop_add_test(internal_tests ${sources})
