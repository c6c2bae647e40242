"""Implements the command line: each command parses its options, calls a function and prints the result."""
