"""ONNX graphs: export and int8 quantisation of trained networks, and import of external ones."""
