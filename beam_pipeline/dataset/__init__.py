"""The output folder: its versions, its Examples and its summary."""
