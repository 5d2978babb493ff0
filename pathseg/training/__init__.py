"""Making model bundles: training, tuning on validation data, and importing external networks.

`driver` trains any `TrainingTask`; `tissue/` and `cells/` hold the two tasks. `tuning/` fits the
post-processing, and `onnx/` exports, quantises and imports graphs. Tuning and the import of ONNX
files work without torch, so no `__init__` file here imports anything.
"""
