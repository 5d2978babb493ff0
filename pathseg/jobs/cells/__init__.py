"""The steps of `pathseg.jobs.cell_job`, in order.

`block_detection` detects and measures the cells of each block, and `tissue_lookup` gives their
tissue classes. `slide_cell_index` joins the blocks. `ihc_scoring` and `region_statistics` compute
the summary, and `table_rows` and `overlays` the contents of the output files.
"""
