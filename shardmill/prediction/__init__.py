"""Runs an exported model, without TensorFlow."""
