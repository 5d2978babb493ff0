"""From pixels to class scores, without torch.

This package holds model bundles and their metadata, the ONNX Runtime sessions that run them,
calibration and out-of-distribution detection, and the readers of other tools' score maps.
"""
