"""Fields whose variables are real values: intensities, and the radii of a boundary."""
