"""Tables, with or without a column of image paths."""
