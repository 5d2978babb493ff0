"""Many inputs in one run: the Python API, the batch runner, dry runs, watching and supervision.

This module imports nothing, so that the supervisor starts quickly.
"""
