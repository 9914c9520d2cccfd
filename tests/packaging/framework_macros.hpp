#pragma once

// Macros that common frameworks define, with the meanings that they have there.
// NOLINTBEGIN

// Qt
#define slots
#define signals public
#define emit
#define foreach(variable, container) for (variable : container)
#define forever for (;;)

// Xlib, and so GLX, EGL and VA-API
#define None 0L
#define Status int
#define Bool int
#define Always 2
#define Success 0
#define True 1
#define False 0
#define Complex 0
#define Above 0
#define Below 1
#define Expose 12

// C's <complex.h>, and so LAPACKE
#define I (__extension__ 1.0iF)

// NOLINTEND
