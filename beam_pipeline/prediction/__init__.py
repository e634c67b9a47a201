"""The second pipeline: an exported model over any input. Start reading at pipeline.py."""
