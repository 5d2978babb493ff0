"""Other tools' outputs as unary potentials: probability, logit, one-hot and label maps.

`reader` opens a map and converts it to log-probabilities, `encoding` detects what its values mean,
and `class_matching` reconciles the classes of several maps.
"""
