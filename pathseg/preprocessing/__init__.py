"""Analysis of a slide's pixels before any model runs.

`overview.compute_overview` reads a slide at low resolution once, and finds its background and its
quality mask. `focus` maps blur, `quality_features` measures appearance, and `fundus` normalises
photographs of the retina.
"""
