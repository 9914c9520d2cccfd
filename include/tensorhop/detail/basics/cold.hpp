#pragma once

/// Code off a message's fast path, such as opening, waiting, recovering and failing, is most of
/// what a program compiles. So a header only declares it, and `NAME_cold.ipp` defines it.
///
/// By default the header includes that file, and the definitions are inline. A program that defines
/// `TENSORHOP_COMPILED` gets them from `compiled.cpp` instead.
#ifdef TENSORHOP_COMPILED
#define TENSORHOP_COLD
#else
#define TENSORHOP_COLD inline
#endif
