"""Gives joblib's own tests and their scripts our backend wherever they ask for loky."""

import sys

if not any("resource_tracker" in word for word in sys.orig_argv):
    import joblib.parallel

    import tensorhop.joblib  # noqa: F401

    joblib.parallel.BACKENDS["loky"] = joblib.parallel.BACKENDS.pop("tensorhop")
