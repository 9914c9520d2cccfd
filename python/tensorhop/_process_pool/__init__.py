"""ProcessPool, which extends the stand-in for `multiprocessing.Pool`."""
