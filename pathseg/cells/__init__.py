"""Cell analysis on arrays: splitting nuclei, outlines, morphometry, stains, graphs and scores.

Nothing here reads a slide or writes a result. The nucleus detectors that `pathseg cells` runs are
in `pathseg.methods.nuclei`, and the job that applies them to a slide is `pathseg.jobs.cell_job`.
"""

from pathseg.cells.graphs import architecture
from pathseg.cells.ihc import ihc_scores
from pathseg.cells.outlines import refine_objects

__all__ = ["architecture", "ihc_scores", "refine_objects"]
