#pragma once

/// For a constant or a cache that each copy of the library keeps to itself. Without it the dynamic
/// linker merges static variables of one name, even those of different releases in plug-ins that
/// share no other symbol. State on which copies must agree is `process_wide` instead.
///
/// A cache has it on the class or function that holds all the code which uses the cache.
#define TENSORHOP_PER_COPY __attribute__((visibility("hidden")))
