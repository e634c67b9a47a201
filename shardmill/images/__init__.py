"""Recognising, decoding and preparing images. `build` and `predict` share this code."""
