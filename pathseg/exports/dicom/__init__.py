"""DICOM exports, which refer to the DICOM slide that was analysed. They need the `dicom` extra.

`segmentation` and `annotations` are the writers; the other modules are what the two share.
"""
