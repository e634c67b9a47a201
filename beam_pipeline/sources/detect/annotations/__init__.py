"""Detects boxes and masks, and pairs them with their images."""
