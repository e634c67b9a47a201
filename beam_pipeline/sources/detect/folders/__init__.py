"""Detects labels and splits in the names of folders and files."""
