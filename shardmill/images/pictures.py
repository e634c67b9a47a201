"""One image as it is stored: its digest, then resizing, channels and encoding."""

import functools
import hashlib
import io
import struct
from typing import NamedTuple

import cykooz_resizer as resizer
import numpy as np
import simplejpeg
from PIL import Image

from shardmill.errors import Rejected
from shardmill.images import decoding, metadata
from shardmill.images.decoding import Pixels
from shardmill.images.geometry import Geometry, Size
from shardmill.images.options import ImageOptions
from shardmill.images.perceptual_hash import THUMBNAIL_SIDE
from shardmill.options import width_and_height

MAX_RAW_PIXELS = 64 * 64  # Up to here `auto` stores pixels, which are faster to read than to decode.
_MAX_STORED_VALUES = 2**29  # TensorFlow's decoders refuse more.
_MAX_JPEG_SIDE = 65_500
_MIN_SIDE_FOR_THUMBNAIL = 2 * THUMBNAIL_SIDE  # From a JPEG that is decoded any smaller, the thumbnail is too rough.
_ANTIALIASED = resizer.ResizeAlg.convolution(resizer.FilterType.bilinear)
_RESIZER = functools.cache(resizer.Resizer)


class Picture(NamedTuple):
    """An image as a record holds it. The payload is a JPEG file, a PNG file or raw pixels."""

    payload: bytes
    height: int
    width: int
    channels: int
    encoding: str
    digest: str = ""
    deep_bits: int = 0  # Of a 16-bit original: how many bits its brightest value needs.
    geometry: Geometry = Geometry(1, (0, 0), (0, 0), "stretch")
    whole: Pixels = np.zeros((0, 0, 1), np.uint8)  # The upright original. A JPEG may be at some eighths of its scale.

    @property
    def thumbnail(self) -> Pixels:
        """The whole original, shrunk for its perceptual hash."""
        height, width = self.whole.shape[:2]
        is_small = max(height, width) <= THUMBNAIL_SIDE
        return self.whole if is_small else shrunk(self, min(width, THUMBNAIL_SIDE), min(height, THUMBNAIL_SIDE))

    def pixels(self, least_side: int | None = None) -> Pixels:
        """Decodes the payload. With `least_side`, a JPEG may come out smaller than it is, which is faster."""
        if self.encoding == "raw":
            return np.frombuffer(self.payload, np.uint8).reshape(self.height, self.width, self.channels)
        if header := decoding.jpeg_header(self.payload):
            scale = least_side / max(header.width, header.height) if least_side else 1
            return decoding.decode_jpeg(self.payload, header, scale).pixels
        return decoding.decode(self.payload).pixels


def pixel_digest(pixels: Pixels) -> str:
    """Identifies an image that is not a JPEG. Changing this would move images between splits.

    Grey pixels count as one channel however they were saved, since WebP, for one, has no grey mode.
    """
    if pixels.shape[2] == 3 and _all_grey(pixels[:1]) and _all_grey(pixels):
        pixels = pixels[..., :1]
    sha256 = hashlib.sha256(struct.pack("<3I", *pixels.shape))
    sha256.update(np.ascontiguousarray(pixels).data)
    return sha256.hexdigest()


def _all_grey(pixels: Pixels) -> bool:
    return pixels[..., 0].tobytes() == pixels[..., 1].tobytes() == pixels[..., 2].tobytes()


def prepare(image: bytes | Pixels, options: ImageOptions) -> Picture:
    """Turns a file's bytes, or bare pixels, into what a record holds, with the geometry that led there.

    Raises Rejected.
    """
    if not isinstance(image, bytes):
        _check_storable(options, image.shape[1], image.shape[0], image.shape[2])
        return _store(image, _geometry(options, _size(image)), options, pixel_digest(image), lossy=False)
    header = decoding.jpeg_header(image)
    if header:
        return _prepare_jpeg(image, header, options)
    pixels, reusable, orientation, deep = decoding.decode(image, functools.partial(_check_storable, options))
    geometry = _geometry(options, _size(pixels), orientation)
    if image.startswith(decoding.JPEG_START):
        return _store(pixels, geometry, options, hashlib.sha256(image).hexdigest(), lossy=True)
    if deep is not None:
        scaled = np.minimum(deep >> options.bit_depth - 8, 255).astype(np.uint8)
        stored = _store(scaled, geometry, options, pixel_digest(pixels), lossy=False)
        return stored._replace(deep_bits=int(deep.max()).bit_length())
    original = metadata.png_without_tags(image) if reusable else None
    return _store(pixels, geometry, options, pixel_digest(pixels), _is_lossy(image), original)


def with_other_pixels(original: Picture, pixels: Pixels, options: ImageOptions, image: bytes | Pixels) -> Picture:
    """Returns what a record holds if `pixels` take the place of the `original`, which `image` gave."""
    is_lossy = isinstance(image, bytes) and (image.startswith(decoding.JPEG_START) or _is_lossy(image))
    stored = _store(pixels, _geometry(options, _size(pixels)), options, original.digest, is_lossy)
    geometry = original.geometry._replace(size=stored.geometry.size, fit=options.fit)
    return stored._replace(deep_bits=original.deep_bits, geometry=geometry, whole=original.whole)


def depth_for(bits: int) -> int:
    """Returns the usual --bit_depth that holds values of so many bits."""
    return max(8, bits + bits % 2)


def _size(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _geometry(options: ImageOptions, size: Size, orientation: int = 1) -> Geometry:
    return Geometry(orientation, size, width_and_height(options.size) if options.size else size, options.fit)


def _is_lossy(data: bytes) -> bool:
    """Whether the file is HEIC, AVIF or lossy WebP. Storing those as PNG would only make them larger."""
    return data[4:8] == b"ftyp" or (data[8:12] == b"WEBP" and _first_webp_frame(data) != b"VP8L")


def _first_webp_frame(data: bytes) -> bytes:
    """Returns the name of the chunk that holds the pixels. A colour profile of any length may come before it."""
    offset = 12
    while (name := data[offset : offset + 4]) not in (b"VP8 ", b"VP8L", b""):
        size = int.from_bytes(data[offset + 4 : offset + 8], "little")
        # An animation's frame holds its own chunks, after 16 bytes about its place and duration.
        offset += 8 + (16 if name == b"ANMF" else size + size % 2)
    return name


def _prepare_jpeg(data: bytes, header: decoding.JpegHeader, options: ImageOptions) -> Picture:
    digest = hashlib.sha256(data).hexdigest()
    width, height = size = header.upright_size
    channels = 1 if header.colour_space == "GRAY" else 3
    _check_storable(options, width, height, channels)
    geometry = _geometry(options, size, header.orientation)
    untouched = geometry.size == size and options.channels in (None, channels) and header.orientation == 1
    thumbnail_scale = min(1, _MIN_SIDE_FOR_THUMBNAIL / min(size))
    if untouched and encoding_for(options, width * height, lossy=True) == "jpeg":
        # The bytes are kept, so a small decode is enough to prove that they are whole.
        pixels, reusable, *_ = decoding.decode_jpeg(data, header, thumbnail_scale)
        if reusable:
            payload = metadata.jpeg_without_tags(data)
            return Picture(payload, height, width, channels, "jpeg", digest, 0, geometry, pixels)
        return _store(pixels, geometry, options, digest, lossy=True)
    scale = (min if options.fit == "pad" else max)(geometry.size[0] / width, geometry.size[1] / height)
    pixels = decoding.decode_jpeg(data, header, scale).pixels
    is_enough = _size(pixels) == size or min(pixels.shape[:2]) >= _MIN_SIDE_FOR_THUMBNAIL
    stored = _store(pixels, geometry, options, digest, lossy=True)
    return stored if is_enough else stored._replace(whole=decoding.decode_jpeg(data, header, thumbnail_scale).pixels)


def shrunk(picture: Picture, width: int, height: int) -> Pixels:
    """Returns the whole original at this size."""
    (own_width, own_height), size = _size(picture.whole), picture.geometry.original_size
    # The last row and column of a JPEG that was decoded small are partly filler.
    scale = min(8 * own_width // size[0], 8 * own_height // size[1]) / 8
    box = resizer.CropBox(0, 0, min(own_width, size[0] * scale), min(own_height, size[1] * scale))
    return _resized(picture.whole, width, height, resizer.ResizeOptions(resize_alg=_ANTIALIASED, crop_box=box))


def encoding_for(options: ImageOptions, area: int, lossy: bool) -> str:
    """Returns how an image of `area` pixels is stored. `lossy` is about the file that it came from."""
    if options.encoding != "auto":
        return options.encoding
    return "raw" if area <= MAX_RAW_PIXELS and options.may_store_raw else "jpeg" if lossy else "png"


def _store(
    pixels: Pixels,
    geometry: Geometry,
    options: ImageOptions,
    digest: str,
    lossy: bool,
    original: bytes | None = None,
) -> Picture:
    """Resizes and encodes upright pixels. `original` is a PNG file's bytes, which are kept if nothing changes."""
    whole = pixels
    if options.size:
        pixels = _apply_geometry(pixels, geometry)
    if options.channels:
        pixels = with_channels(pixels, options.channels)
    height, width, channels = pixels.shape
    encoding = encoding_for(options, height * width, lossy)
    if not (original and encoding == "png" and pixels.shape == whole.shape):
        original = encode(pixels, encoding, options.quality)
    return Picture(original, height, width, channels, encoding, digest, 0, geometry, whole)


def _check_storable(options: ImageOptions, width: int, height: int, channels: int) -> None:
    """Takes the original's shape, so that it can refuse an image before the gigabytes of decoding it are spent."""
    if not options.size and height * width * (options.channels or channels) >= _MAX_STORED_VALUES:
        raise Rejected(f"{width}x{height} is too large for TensorFlow to decode; build with --size")


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """Returns the image in grey (1) or in colour (3)."""
    if pixels.shape[2] == channels:
        return pixels
    return (
        np.repeat(pixels, 3, axis=2) if channels == 3 else np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    )


def fit(pixels: Pixels, width: int, height: int, how: str) -> Pixels:
    """Resizes with antialiasing. `crop` keeps the middle, `pad` adds black, `stretch` distorts."""
    return _apply_geometry(pixels, Geometry(1, _size(pixels), (width, height), how))


def _apply_geometry(pixels: Pixels, geometry: Geometry) -> Pixels:
    """Fits upright pixels to the geometry's size. They may have been decoded smaller than the original is."""
    if _size(pixels) == geometry.size:
        return pixels
    if geometry.fit == "pad":
        left, top, width, height = map(int, geometry.placement)
        padded = np.zeros((*geometry.size[::-1], pixels.shape[2]), np.uint8)
        padded[top : top + height, left : left + width] = fit(pixels, width, height, "stretch")
        return padded
    settings = resizer.ResizeOptions(resize_alg=_ANTIALIASED, fit_into_destination=geometry.fit == "crop")
    return _resized(pixels, *geometry.size, settings)


def _resized(pixels: Pixels, width: int, height: int, settings: resizer.ResizeOptions) -> Pixels:
    own_height, own_width, channels = pixels.shape
    kind = resizer.PixelType.U8 if channels == 1 else resizer.PixelType.U8x3
    resized = resizer.ImageData(width, height, kind)
    _RESIZER().resize(resizer.ImageData(own_width, own_height, kind, pixels.tobytes()), resized, settings)
    return np.frombuffer(resized.get_buffer(), np.uint8).reshape(height, width, channels)


def as_pnm(pixels: Pixels) -> bytes:
    """Returns the cheapest image file that holds these pixels."""
    height, width, channels = pixels.shape
    return b"P%d %d %d 255\n" % (5 if channels == 1 else 6, width, height) + pixels.tobytes()


def encode(pixels: Pixels, encoding: str, quality: int = 90) -> bytes:
    """Returns the pixels as `raw` bytes, or as a `jpeg` or `png` file."""
    if encoding == "raw":
        return pixels.tobytes()
    grey = pixels.shape[2] == 1
    if encoding == "jpeg":
        if max(pixels.shape) > _MAX_JPEG_SIDE:
            raise Rejected(f"a JPEG's side cannot exceed {_MAX_JPEG_SIDE:,} pixels; use --size or --encoding=png")
        colour_space, subsampling = ("GRAY", "Gray") if grey else ("RGB", "420")
        return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colour_space, subsampling)
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if grey else pixels).save(file, "PNG", compress_level=3)
    return file.getvalue()
