"""Table files of any format, as Arrow chunks."""
