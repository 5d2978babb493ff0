"""Labelled data sets: their manifests and splits, their ground truth, and training crops.

`manifest` lists a data set's samples. `tissue_dataset` and `cell_dataset` validate the samples and
read their ground truth. `tissue_examples` and `cell_examples` load them into memory, and `samplers`
draws crops from those, which `augmentation` varies. Nothing here imports torch.
"""
