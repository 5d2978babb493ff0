"""The networks and the CRF as torch modules, shared by training and by inference on a GPU.

The attribute names of these modules are the keys of `weights.safetensors` and parts of ONNX node
names: renaming one breaks existing bundles. `design` and `node_names` do not import torch.
"""
