import hashlib
import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import simplejpeg
import tensorflow as tf
from helpers import encoded, noise, smooth
from PIL import Image, ImageOps

from shardmill.errors import Rejected
from shardmill.images import decoding, pictures
from shardmill.images.options import ImageOptions

PHOTO = smooth(1, 80, 120)
JPEG = encoded(PHOTO, "JPEG", quality=95)


def prepare(data, **options):
    return pictures.prepare(data, ImageOptions(**options))


def raw(data, **options):
    return prepare(data, encoding="raw", **options).pixels()


def distance(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def png(width, height, depth, colour, rows, *chunks):
    header = struct.pack(">2I5B", width, height, depth, colour, 0, 0, 0)
    body = [(b"IHDR", header), *chunks, (b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))), (b"IEND", b"")]
    framed = (
        struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data)) for tag, data in body
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def oriented(orientation, form):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(PHOTO, form, exif=exif)


def heic():
    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(PHOTO)).save(file, quality=95)
    return file.getvalue()


@pytest.mark.parametrize("form", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_lossless_formats_give_one_picture_and_one_digest(form):
    picture = prepare(encoded(PHOTO, form, lossless=True))
    assert picture.encoding == "png"
    assert np.array_equal(picture.pixels(), PHOTO)
    assert picture.digest == pictures.pixel_digest(PHOTO)


def test_digests_are_pinned_and_depend_on_no_option():
    pixels = np.arange(6, dtype=np.uint8).reshape(2, 3, 1)
    expected = hashlib.sha256(bytes.fromhex("020000000300000001000000000102030405")).hexdigest()
    assert (
        prepare(encoded(pixels)).digest
        == expected
        == "41ed87ccda636a3c1d3a396638c579c41885dcf131d90780413c68e7cdcc1099"
    )
    assert prepare(encoded(pixels.repeat(3, axis=2)), size=5, channels=3).digest == expected
    assert prepare(JPEG, size=16).digest == hashlib.sha256(JPEG).hexdigest()


@pytest.mark.parametrize(
    "data",
    [
        encoded(PHOTO, "AVIF", quality=95),
        heic(),
        encoded(PHOTO, "JPEG", progressive=True, quality=95),
        encoded(Image.fromarray(PHOTO).convert("CMYK"), "JPEG", quality=95),
        simplejpeg.encode_jpeg(np.dstack([PHOTO, np.full(PHOTO.shape[:2], 255, np.uint8)]), 95, "CMYK", "444"),
        JPEG + b"trailing junk",
        JPEG.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
        JPEG[:-2] + b"\0" * 40 + JPEG[-2:],
        *(
            encoded(PHOTO, form, save_all=True, append_images=[Image.fromarray(255 - PHOTO)])
            for form in ("GIF", "MPO", "PNG")
        ),
    ],
    ids="avif heic progressive cmyk ycck junk-after junk-inside junk-at-end gif mpo apng".split(),
)
def test_reads_what_a_viewer_shows_and_tensorflow_agrees(data):
    assert distance(raw(data), PHOTO) < 6
    assert distance(tf.io.decode_image(prepare(data).payload).numpy(), raw(data)) < 3


def test_heic_without_the_extra_names_it(monkeypatch):
    data = heic()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(Rejected, match="`heic` extra"):
        prepare(data)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation, form):
    data = oriented(orientation, form)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.shape[:2] == ((120, 80) if orientation > 4 else (80, 120))
    assert np.array_equal(raw(data), upright)
    assert distance(tf.io.decode_image(prepare(data).payload).numpy(), upright) < 3


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_the_fast_decoder_and_pillow_agree(subsampling):
    data = encoded(noise(1, 37, 51), "JPEG", subsampling=subsampling)
    assert np.array_equal(decoding.decode_jpeg(data, decoding.jpeg_header(data)).pixels, decoding.decode(data).pixels)


@pytest.mark.parametrize("form", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(form):
    deep = np.array([[0, 0x4040, 0xFFFF]], np.uint16)
    assert raw(encoded(Image.fromarray(deep), form)).ravel().tolist() == [0, 64, 255]


@pytest.mark.parametrize(
    "data, expected",
    [
        (
            encoded(np.array([[[0, 0, 0, 0], [200, 0, 0, 255], [0, 0, 0, 128]]], np.uint8)),
            [255] * 3 + [200, 0, 0] + [127] * 3,
        ),
        (png(2, 1, 8, 4, [b"\x00\x00\x10\xff"]), [255, 16]),
        (png(2, 1, 8, 3, [b"\x00\x01"], (b"PLTE", b"\1\2\3\4\5\6"), (b"tRNS", b"\0")), [255] * 3 + [4, 5, 6]),
        (png(2, 1, 8, 2, [b"\1\2\3\4\5\6"], (b"tRNS", b"\0\1\0\2\0\3")), [255] * 3 + [4, 5, 6]),
        (png(2, 1, 4, 0, [b"\x12"], (b"tRNS", b"\0\1")), [255, 34]),
        (png(2, 1, 16, 0, [b"\x10\x01\x10\x02"], (b"tRNS", b"\x10\x01")), [255, 16]),
        (png(2, 1, 1, 0, [b"\x80"]), [255, 0]),
    ],
    ids="alpha grey-alpha palette colour-key 4-bit-key 16-bit-key 1-bit".split(),
)
def test_transparency_is_laid_over_white(data, expected):
    assert raw(data).ravel().tolist() == expected
    assert tf.io.decode_image(prepare(data, encoding="png").payload).numpy().ravel().tolist() == expected


@pytest.mark.parametrize(
    "data, reason",
    [
        (b"", "empty"),
        (JPEG[: len(JPEG) // 2], "cut short"),
        (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "cut short"),
        (encoded(PHOTO)[:2000], "cut short"),
        (b"<!DOCTYPE html><html>404", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (encoded(Image.new("F", (4, 4), 0.5), "TIFF"), "no defined range"),
        (png(20_000, 20_000, 8, 0, [b""]), "limit of 250,000,000 pixels"),
        (png(60_000, 60_000, 8, 0, [b""]), "limit of 250,000,000 pixels"),
        (JPEG.replace(struct.pack(">2H", 80, 120), struct.pack(">2H", 30_000, 30_000), 1), "limit of"),
    ],
    ids="empty cut-jpeg cut-and-closed cut-png html lfs float large huge large-jpeg".split(),
)
@pytest.mark.parametrize("encoding", ["auto", "raw"])
def test_rejects(data, reason, encoding):
    with pytest.raises(Rejected, match=reason):
        prepare(data, encoding=encoding)


def test_auto_encoding():
    assert prepare(JPEG).payload == JPEG
    assert prepare(encoded(PHOTO)).payload == encoded(PHOTO)
    assert [prepare(JPEG, size=side).encoding for side in (64, 65)] == ["raw", "jpeg"]
    assert prepare(encoded(PHOTO), size=65).encoding == "png"
    assert len(prepare(JPEG, size=100, quality=20).payload) < len(prepare(JPEG, size=100).payload)


def test_a_png_that_only_pillow_reads_is_encoded_again():
    stored = prepare(encoded(PHOTO)[:-12]).payload
    assert np.array_equal(tf.io.decode_image(stored), PHOTO)


def test_fit():
    stripes = np.zeros((20, 60, 1), np.uint8) + np.repeat([50, 150, 250], 20).astype(np.uint8)[:, None]
    cropped, padded, stretched = (raw(encoded(stripes), size=12, fit=fit)[..., 0] for fit in ("crop", "pad", "stretch"))
    assert (cropped[:, 1:-1] == 150).all()
    assert (padded[:4] == 0).all() and padded[5, [0, 5, 11]].tolist() == [50, 150, 250]
    assert stretched[0, [0, 5, 11]].tolist() == [50, 150, 250]
    assert raw(JPEG, size="30x10").shape == (10, 30, 3)


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_resizing_is_antialiased(form):
    checks = (np.indices((500, 500)).sum(axis=0) % 2 * 255).astype(np.uint8)
    assert np.abs(raw(encoded(checks, form), size=37)[:-1, :-1].astype(int) - 128).max() < 8


def test_channels():
    assert raw(encoded(noise(1, channels=1))).shape[2] == 1
    assert raw(encoded(noise(1, channels=1)), channels=3).shape[2] == 3
    assert raw(encoded(np.full((1, 1, 3), [255, 0, 0], np.uint8)), channels=1).item() == 76


@pytest.mark.parametrize("lossless, encoding", [(True, "png"), (False, "jpeg")])
def test_a_long_colour_profile_does_not_hide_the_kind_of_a_webp(lossless, encoding):
    file = encoded(smooth(0, 80, 80), "WEBP", lossless=lossless, icc_profile=b"x" * 9001)
    assert pictures.prepare(file, ImageOptions()).encoding == encoding


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_an_image_too_large_to_store_is_refused_from_its_header(form, monkeypatch):
    monkeypatch.setattr(pictures, "_MAX_STORED_VALUES", 80 * 80 * 3)
    without_pixels = encoded(noise(0, 80, 80), form)[:800]
    with pytest.raises(Rejected, match="80x80 is too large for TensorFlow"):
        pictures.prepare(without_pixels, ImageOptions())


def test_the_bit_depth_reaches_the_lower_bits_of_colour():
    picture = noise(0)
    file = tf.io.encode_png(picture.astype(np.uint16) * 4).numpy()
    stored = pictures.prepare(file, ImageOptions(bit_depth=10))
    assert np.array_equal(stored.pixels(), picture) and stored.deep_bits == 10
    assert stored.digest == pictures.prepare(file, ImageOptions()).digest
