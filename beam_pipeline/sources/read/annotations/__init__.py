"""The formats of boxes and masks."""
