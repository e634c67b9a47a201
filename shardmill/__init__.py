"""What the pipeline and the trainer agree on: the manifest, the records, image decoding and errors."""

from typing import TYPE_CHECKING, Any

from shardmill.errors import ShardmillError, UsageError

if TYPE_CHECKING:
    from shardmill.reading import Reader

__version__ = "0.1.0"
__all__ = ["Reader", "ShardmillError", "UsageError"]


def __getattr__(name: str) -> Any:
    """Imports on first use, since `--help` needs neither NumPy nor the decoders."""
    if name != "Reader":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from shardmill.reading import Reader

    return Reader
