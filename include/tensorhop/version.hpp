#pragma once

// The release of these headers. The build reads it from here. They are macros so that `#if` can.
// NOLINTBEGIN(modernize-macro-to-enum)
/// The first number of the release.
#define TENSORHOP_VERSION_MAJOR 0
/// Its second number.
#define TENSORHOP_VERSION_MINOR 2
/// Its third number.
#define TENSORHOP_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)
/// The release as a string.
#define TENSORHOP_VERSION "0.2.0"

/// The release as one number: 1.2.3 is 10203.
#define TENSORHOP_VERSION_NUMBER \
  (TENSORHOP_VERSION_MAJOR * 10000 + TENSORHOP_VERSION_MINOR * 100 + TENSORHOP_VERSION_PATCH)
