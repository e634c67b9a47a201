"""What is stored on disk: the manifest, the index, TFRecord framing, and reading what older releases wrote."""
