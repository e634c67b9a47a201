"""Trains a model for each fold, to find wrong labels or to give a cross-validated score."""
