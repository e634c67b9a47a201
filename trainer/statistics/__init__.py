"""Confidence intervals, significance tests and calibration, in NumPy alone."""
