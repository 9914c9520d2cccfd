"""Pickles whose arrays travel through a pool."""
