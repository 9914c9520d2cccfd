#pragma once

// Before C++20 each public header includes this file in place of its contents, so a program gets
// one error however many of them it includes.
#error "tensorhop needs -std=c++20. Older C++ can use the C interface, <tensorhop/tensorhop.h>."
