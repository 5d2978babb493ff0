"""The methods of `segment` and `refine`, which assign a class to each pixel.

`network`, `hmrf`, `cytology` and `external_maps` each define one `Method`. The other modules hold
their stages: the CRFs, and the sampling, fitting and labelling of a hidden MRF.
"""
