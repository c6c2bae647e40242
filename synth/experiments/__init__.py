"""Defines, runs and summarises the training experiments of `compare`."""
