"""Files that hold many images as records."""
