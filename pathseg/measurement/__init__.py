"""A study's endpoints, computed from stored results alone.

- Inputs: `class_roles`, `stored_labels`, `stored_cells`, `roi_sources`, `metadata`.
- Geometry: `regions`, `tumour_bed`, `segment_distances`, `object_separation`, `objects`.
- Measures: `slide` counts a `tally` for each region, from which `measures` computes every value.
- Outputs: `cohort` runs all slides, and writes `tables` and each result's `slide_files`.
"""
