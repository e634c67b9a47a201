"""Uses a finished run: labels image files, and exports the model."""
