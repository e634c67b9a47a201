"""What the pipeline and the trainer agree on: the manifest, the records, image decoding and errors."""

from shardmill.errors import ShardmillError, UsageError

__version__ = "0.1.0"
__all__ = ["ShardmillError", "UsageError"]
