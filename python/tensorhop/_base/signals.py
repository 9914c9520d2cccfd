"""What a wait on one of Python's locks needs in order to answer Ctrl-C."""

# Such a wait sleeps through a signal that came just before it, or that another thread took. So it
# ends after this many seconds, which lets the handler run, and starts again.
SIGNAL_POLL = 0.05
