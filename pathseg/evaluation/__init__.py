"""`pathseg evaluate`: scoring a model on a labelled data set, with confidence intervals.

`evaluator` is the driver. It runs an `EvaluationTask`, of which `tissue` and `cells` each have one.
The `*_comparison` modules run a model on one labelled image; `tables` and `html_report` present the
scores. The formulas are in `pathseg.metrics`. Nothing here imports torch.
"""
