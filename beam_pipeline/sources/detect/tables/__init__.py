"""Detects the tables of an input, their images and their labels."""
