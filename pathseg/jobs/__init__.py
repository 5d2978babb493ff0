"""One input's way from its plan to its published result.

`rerun_policy` decides what to do about a stored result, and `runner` carries that out. Each
component of a result, labels or cells, is computed by a subclass of `job.Job`.
"""
