"""The classes and functions that match those of C++."""
