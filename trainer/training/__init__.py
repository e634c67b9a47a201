"""Trains a model: the loop, augmentation, and the steps of the `train` command."""
