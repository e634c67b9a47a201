"""Confidence intervals, significance tests and calibration, without Keras."""
