"""The output folder: its versions and its summary."""
