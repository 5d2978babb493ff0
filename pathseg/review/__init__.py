"""Viewing, correcting and teaching, without a GUI toolkit. `pathseg.napari` only draws.

`session` opens a slide with its result. `correction`, `editable_labels` and `edit_publication`
apply and save strokes. `preview` labels the visible area for `stage_comparison` and
`scribble_classifier`, and `segmentation_run` runs a whole job with live progress. `cell_table`
serves `cell_pyramid`, `live_scores` and `cell_teaching`. `marks`, `mask_editor` and `core_editor`
write the user's other edits.
"""
