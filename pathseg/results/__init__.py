"""The result directory of one input, and the table and report of a batch.

- Format: `file_names`, `summary` (the types of `summary.json`), `components`, `run_identity`.
- Reading: `result`, `summary_file`, `integrity`.
- Writing: `workspace` stages files, and `publication` moves them into the result atomically.
- Contents: `label_store`, `patch_store`, `cell_tables`, `vector` (polygons), `rendering` (images).
- Batches: `batch_table`, `report_file`, and `batch_files`, which updates both under one lock.

The optional formats for other programs are in `pathseg.exports`.
"""
