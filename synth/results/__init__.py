"""Defines the result types that the commands return, one module per command."""
