"""A slide as independent blocks: the analysis grid, a method's plan, block reading, executors.

Each block is read with a halo and labelled on its own; only its centre is written.
"""
