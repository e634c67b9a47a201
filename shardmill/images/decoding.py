"""An image file's bytes to the upright 8-bit pixels that a viewer shows."""

import contextlib
import io
import itertools
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, ImageSequence, UnidentifiedImageError

from shardmill.errors import Rejected, Unavailable
from shardmill.images.geometry import turn_upright
from shardmill.images.image_names import LFS_POINTER, MAX_PIXELS, has_image_signature

Pixels = NDArray[np.uint8]  # height x width x 1 or 3
JPEG_START = b"\xff\xd8\xff"

# Named, so that no file can make Pillow run an outside program, as EPS would.
_FORMATS = ["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "PPM", "JPEG2000"]
_HEIF_BRAND = re.compile(rb".{4}ftyp(?:hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
# libjpeg fills in grey for these and Pillow says nothing. Its other warnings are about harmless junk.
_LOST_DATA = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_PAGES_LOOKED_AT, _REDUCED_OR_MASK = 4, 0b101  # The second is bits of a TIFF's NewSubfileType.
_LEAST_CLEAR_OR_OPAQUE, _NEARLY_WHITE = 0.1, 245
_FAST_COLOUR_SPACES = {"Gray": "GRAY", "YCbCr": "RGB"}


class _PillowsLimitLifted:
    """Pillow would refuse a 200-megapixel photo. Its limit is global, so it is lifted only while we decode."""

    def __init__(self) -> None:
        self._lock, self._decoding, self._limit = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._decoding:
                self._limit = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = MAX_PIXELS
            self._decoding += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._decoding -= 1
            if not self._decoding:
                Image.MAX_IMAGE_PIXELS = self._limit


_OUR_LIMIT = _PillowsLimitLifted()


class Decoded(NamedTuple):
    """An upright 8-bit image."""

    pixels: Pixels
    reusable: bool  # Whether TensorFlow would decode the file's own bytes to the same image.
    orientation: int  # The EXIF orientation that was applied.
    deep: NDArray[Any] | None = None  # Of a 16-bit image, the values that `pixels` are the upper half of.


class JpegHeader(NamedTuple):
    """What a JPEG file says about itself. The sides are as stored, before any turn."""

    width: int
    height: int
    colour_space: str
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation > 4 else (self.width, self.height)


def jpeg_header(data: bytes) -> JpegHeader | None:
    """Returns the header of a JPEG that the fast decoder can take; None for any other file."""
    if not data.startswith(JPEG_START):
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return None
    check_size(width, height)
    if colour_space not in _FAST_COLOUR_SPACES:
        return None
    orientation = 1
    if b"Exif" in data:
        with opened(data) as image:
            orientation = _jpeg_orientation(image)
    return JpegHeader(width, height, _FAST_COLOUR_SPACES[colour_space], orientation)


def decode_jpeg(data: bytes, header: JpegHeader, scale: float = 1.0) -> Decoded:
    """Decodes natively, at no less than `scale` of the full size. A small scale is much cheaper."""
    least = {} if scale >= 1 else {"min_width": header.width * scale + 1, "min_height": header.height * scale + 1}
    try:
        pixels = simplejpeg.decode_jpeg(data, header.colour_space, strict=True, **least)
    except ValueError:
        return decode(data)
    return Decoded(turn_upright(pixels, header.orientation), header.orientation == 1, header.orientation)


def decode(data: bytes, check_header: Callable[[int, int, int], None] | None = None) -> Decoded:
    """Decodes any supported file with Pillow, at full size. Of several frames it takes the first.

    `check_header` gets the width, height and channels before anything is decoded, and may raise Rejected.
    """
    with opened(data) as image:
        check_size(*image.size)
        if check_header:
            check_header(*image.size, _channels_by_header(image))
        if data.startswith(JPEG_START):
            _check_nothing_lost(data)
            orientation = _jpeg_orientation(image)
            return Decoded(turn_upright(_eight_bit(image, data), orientation), False, orientation)
        if (bands := getattr(image, "tag_v2", {}).get(ExifTags.Base.SamplesPerPixel, 1)) > 4 and image.mode != "CMYK":
            raise Rejected(f"it is a TIFF with {bands} bands; save the three that you want as RGB")
        if image.format == "TIFF" and _has_further_pages(data):
            raise Rejected("it is a stack of several pages; save each page as a file of its own")
        lower_half = _lower_half(image, data)  # First, since reading a PNG's EXIF decodes it.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        plain_png = image.format == "PNG" and data[24:26] in (b"\x08\x00", b"\x08\x02")  # 8-bit grey or RGB
        reusable = (
            plain_png
            and orientation == 1
            and "transparency" not in image.info
            and not getattr(image, "is_animated", False)
            and _png_is_intact(data)
        )
        ImageOps.exif_transpose(image, in_place=True)
        pixels = _eight_bit(image, data)
        deep = None if lower_half is None else np.uint16(256) * pixels + lower_half
        return Decoded(pixels, reusable, orientation if orientation in range(1, 9) else 1, deep)


def _has_further_pages(tiff: bytes) -> bool:
    """Thumbnails, overviews and masks of transparency are no pages."""
    with Image.open(io.BytesIO(tiff), formats=["TIFF"]) as image:
        size, pages = image.size, itertools.islice(ImageSequence.Iterator(image), 1, _PAGES_LOOKED_AT)
        with contextlib.suppress(OSError, SyntaxError, ValueError):  # Pillow cannot open every kind of mask.
            kinds = (page.tag_v2.get(ExifTags.Base.NewSubfileType, 0) for page in pages if page.size == size)  # type: ignore[attr-defined]
            return any(not kind & _REDUCED_OR_MASK for kind in kinds)
    return False


def _lower_half(image: ImageFile.ImageFile, data: bytes) -> Pixels | None:
    """Returns the lower 8 bits of an opaque 16-bit image. In colour, Pillow gives them if told the other byte order."""
    tags = getattr(image, "tag_v2", {})
    if "transparency" in image.info or tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        return None
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        is_full = tags.get(ExifTags.Base.BitsPerSample, (16,))[0] == 16
        return np.asarray(ImageOps.exif_transpose(image)).astype(np.uint8)[..., None] if is_full else None
    if not (image.mode == "RGB" and "RGB;16" in str([tile.args for tile in image.tile[:1]])):
        return None
    with Image.open(io.BytesIO(data), formats=_FORMATS) as again:
        again.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in again.tile]
        return np.asarray(ImageOps.exif_transpose(again))


def _other_byte_order(args: Any) -> Any:
    if isinstance(args, tuple):
        return _other_byte_order(args[0]), *args[1:]
    return "RGB;16L" if args == "RGB;16B" else "RGB;16B"


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """Opens a file with Pillow, and turns whatever the decoder raises into Rejected."""
    try:
        with _OUR_LIMIT, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(io.BytesIO(data), formats=_formats_for(data)) as image:
                yield image
    except (Rejected, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise Rejected(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Rejected(_what_it_is(data)) from None
    except Exception as error:
        raise Rejected(f"it is damaged or cut short ({error})") from None


def _formats_for(data: bytes) -> list[str]:
    if not _HEIF_BRAND.match(data) or b"avif" in data[:64]:
        return _FORMATS
    try:
        import pillow_heif
    except ImportError:
        raise Unavailable('it is HEIC, which needs the `heic` extra: pip install ".[heic]"') from None
    pillow_heif.register_heif_opener()
    return ["HEIF"]


def _what_it_is(data: bytes) -> str:
    if not data:
        return "the file is empty"
    if data.startswith(LFS_POINTER):
        return "it is a Git LFS pointer, not the image; run `git lfs pull`"
    if data[:200].lstrip().startswith(b"<"):
        return "it is HTML or XML, probably the error page of a failed download"
    if data[128:132] == b"DICM":
        return "it is DICOM, which is not supported; convert it to PNG or TIFF"
    if data.startswith((b"II*", b"MM\0*")):
        return "it is a damaged TIFF, or one with more than four bands or an unusual sample type; save its RGB bands"
    if has_image_signature(data):
        return "its header is damaged, or it is a variant of its format that is not supported"
    return "it is not an image in a supported format"


def check_size(width: int, height: int) -> None:
    """Raises Rejected for an image that is too large to decode."""
    if width * height > MAX_PIXELS:
        raise Rejected(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def _check_nothing_lost(data: bytes) -> None:
    try:
        simplejpeg.decode_jpeg(data, min_width=1, min_height=1, strict=True, colorspace=_any_output_space(data))
    except (ValueError, KeyError) as error:
        if _LOST_DATA.search(str(error)):
            raise Rejected(f"it is damaged or cut short ({error})") from None


def _any_output_space(data: bytes) -> str:
    return "CMYK" if simplejpeg.decode_jpeg_header(data, strict=False)[2] in ("CMYK", "YCCK") else "RGB"


def _png_is_intact(data: bytes) -> bool:
    """Whether TensorFlow could decode it. Pillow reads past a bad CRC or a missing end, and TensorFlow does not."""
    try:
        Image.open(io.BytesIO(data), formats=["PNG"]).verify()
    except (OSError, SyntaxError):
        return False
    return data.endswith(b"IEND\xaeB`\x82")


def _jpeg_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation. Viewers ignore the copy in XMP, which editors often leave stale."""
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        orientation = exif.get(ExifTags.Base.Orientation, 1)
    except Exception:  # Viewers show an image whose EXIF is broken.
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _eight_bit(image: Image.Image, data: bytes) -> Pixels:
    """Returns 8-bit grey or RGB pixels, with anything transparent laid over white."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return _from_deep_grey(image)
    if image.mode in ("I", "F"):
        raise Rejected("its float, signed or 32-bit values have no defined range; save it with 8 or 16 bits")
    if image.format == "PNG" and image.mode in ("L", "RGB") and "transparency" in image.info and data[24] != 8:
        return _from_keyed_png(image, data)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        with contextlib.suppress(ImageCms.PyCMSError):  # Viewers ignore a broken profile too.
            profile = io.BytesIO(image.info["icc_profile"])
            image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    mode = "L" if _is_grey(image) else "RGB"
    if image.has_transparency_data:
        image = _opaque(image.convert("RGBA"), may_have_bands=image.format == "TIFF" and image.mode == "RGBA")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _opaque(image: Image.Image, may_have_bands: bool) -> Image.Image:
    """Lays an image over white, or over black if it is itself all white.

    A fourth band that varies, and is hardly anywhere clear or opaque, is a measurement such as infrared.
    """
    opacity = image.getchannel("A").histogram()
    varies = max(opacity) < sum(opacity)
    if may_have_bands and varies and opacity[0] + opacity[255] < _LEAST_CLEAR_OR_OPAQUE * sum(opacity):
        return image
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    is_blank = varies and min(band[0] for band in on_white.getextrema()) >= _NEARLY_WHITE  # type: ignore[index]
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image) if is_blank else on_white


def _channels_by_header(image: Image.Image) -> int:
    if image.mode == "P" and image.palette:
        # `getpalette` would decode the file, so a one-pixel image is asked about the same palette.
        palette, image = image.palette, Image.new("P", (1, 1))
        image.putpalette(palette.palette, palette.rawmode or palette.mode)
    return 1 if _is_grey(image) else 3


def _is_grey(image: Image.Image) -> bool:
    if image.mode == "P":
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    return image.mode in ("1", "L", "LA", "La", "I", "F") or image.mode.startswith("I;16")


def _from_deep_grey(image: Image.Image) -> Pixels:
    """Scales 16-bit grey to 8 bits. Pillow's own conversion would clip nearly everything to white."""
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    pixels = (values >> (bits - 8)).astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Zero is white.
        pixels = 255 - pixels
    if "transparency" in image.info:
        pixels[values == image.info["transparency"]] = 255
    return pixels[..., None]


def _from_keyed_png(image: Image.Image, data: bytes) -> Pixels:
    """Turns a PNG's transparent colour white.

    Pillow scales the pixels of a 2, 4 or 16-bit PNG to 8 bits, but not its transparent colour.
    """
    depth, key = data[24], np.array(image.info["transparency"])
    pixels = np.atleast_3d(np.array(image))
    key = key >> 8 if depth == 16 else key * (255 // (2**depth - 1))
    pixels[(pixels == key).all(axis=2)] = 255
    return pixels
