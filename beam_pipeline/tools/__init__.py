"""Commands that read what was written. None loads Beam or TensorFlow."""
