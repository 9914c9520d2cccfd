#pragma once

// The headers of Linux before 5.3 lack these names.

#include <sys/syscall.h>

#undef SYS_pidfd_open
#undef SYS_pidfd_send_signal
#undef SYS_close_range
#undef __NR_pidfd_open
#undef __NR_pidfd_send_signal
#undef __NR_close_range
