"""The method of `pathseg cells`, and its nucleus detectors.

`method.CellMethod` makes the `plan.CellPlan` of each slide with one `detector.NucleusDetector`.
`network`, `hmrf` and `cytology` each define one detector.
"""
