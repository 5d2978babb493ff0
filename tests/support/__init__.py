"""Generators of test inputs, drivers of processes and windows, and oracles."""
