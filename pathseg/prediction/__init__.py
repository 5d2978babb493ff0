"""`pathseg.predict`: the block pipeline on one image, with its output in memory."""
