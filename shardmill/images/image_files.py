"""Reading one image file, within the limit on its size."""

import errno

from shardmill import storage
from shardmill.errors import Rejected, Unavailable
from shardmill.images import image_names

# Errors that concern one file, rather than the disk or the network.
_OWN_TROUBLES: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR), "the file is missing: it has just vanished, or is a broken link"),
    **dict.fromkeys((errno.EACCES, errno.EPERM), "there is no permission to read the file"),
    errno.ENODATA: "the object is archived; restore it",
    errno.ELOOP: "it is a broken link that leads back to itself",
}


def looks_like_image(path: str) -> bool:
    """Whether a file is an image, by its extension if that is a known one, or else by its first bytes."""
    extension = image_names.extension(path)
    if extension in image_names.IMAGE_EXTENSIONS or extension in image_names.OTHER_EXTENSIONS:
        return extension in image_names.IMAGE_EXTENSIONS
    try:
        return image_names.has_image_signature(storage.at(path).read(path, 0, image_names.SIGNATURE_BYTES))
    except OSError as error:
        if error.errno in _OWN_TROUBLES:
            return False
        raise


def check_size(size: int) -> None:
    """Raises Rejected for a file that is too large."""
    if size > image_names.MAX_FILE_BYTES:
        raise Rejected(f"its {size:,} bytes are over the limit of {image_names.MAX_FILE_BYTES:,}")


def read(path: str, size: int) -> bytes:
    """Raises Rejected for this file's own troubles. Any other storage error is no reason to leave it out."""
    check_size(size)
    try:
        return storage.at(path).read(path)
    except OSError as error:
        if error.errno in _OWN_TROUBLES:
            raise Unavailable(_OWN_TROUBLES[error.errno]) from None
        raise
