"""Which files are taken for images, and how large one may be."""

import re

MAX_PIXELS = 250_000_000  # Above the 200 megapixels of the largest phone cameras.
MAX_FILE_BYTES = 500_000_000
SIGNATURE_BYTES = 32
LFS_POINTER = b"version https://git-lfs"
IMAGE_EXTENSIONS = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .gif .bmp .webp .tif .tiff .avif .heic .heif .hif .ppm .pgm .pbm .pnm "
    ".jp2".split()
)
# Camera raw files begin as TIFF files do, and would be read as their small previews.
UNSUPPORTED = {
    **dict.fromkeys((".dcm", ".dicom"), "DICOM"),
    **dict.fromkeys((".nii", ".nii.gz"), "NIfTI"),
    **dict.fromkeys(".cr2 .cr3 .nef .arw .dng .orf .rw2 .raf".split(), "camera raw"),
}
# Not worth opening. A file with any other extension, or none, is judged by its first bytes.
OTHER_EXTENSIONS = frozenset(
    ".txt .md .rst .xml .json .jsonl .yaml .yml .csv .tsv .parquet .html .pdf .db .ini .log .py .ipynb .sh .xmp .aae "
    ".npy .npz .mat .zip .tar .gz .tgz .mp4 .mov .avi .cls".split()
).union(UNSUPPORTED)
_HIDDEN = re.compile(
    r"(?:^|/)(?:\.|(?:__MACOSX|__pycache__|@eaDir|lost\+found|\$RECYCLE\.BIN|System Volume Information)(?:/|$))"
)
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0\0\0\0|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]|P[1-6]\s+[0-9#]|\0\0\0\x0cjP  "
    rb"|.{4}ftyp(?:avi[fs]|hei[cxms]|hev[cx]|m[is]f1)",
    re.DOTALL,
)


def extension(path: str) -> str:
    """Returns the extension in lower case and with its dot, or an empty string."""
    dot = len(path) - 7 if path.endswith(".nii.gz") else path.rfind(".")
    return path[dot:].lower() if dot > path.rfind("/") else ""


def has_image_extension(path: str) -> bool:
    """Whether the name ends as that of a supported format does."""
    return extension(path) in IMAGE_EXTENSIONS


def is_hidden(relative_path: str) -> bool:
    """Whether the path is hidden, or lies in a folder that a system or a tool left behind."""
    return _HIDDEN.search(relative_path) is not None


def has_image_signature(start: bytes) -> bool:
    """Whether a file's first bytes are those of a supported format."""
    return _SIGNATURE.match(start) is not None
