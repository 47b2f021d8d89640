"""Still pictures as upright 8-bit RGB."""

import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from geovlm.boxes import Camera
from geovlm.errors import InputError, blame
from geovlm.media.frame import Frame

register_heif_opener()

Still = Path | Image.Image | np.ndarray | Frame

MAX_PIXELS = 160_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "PPM", "JPEG2000", "GIF")
SUFFIXES = frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in (*FORMATS, "MPO"))
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)


def check_pixels(width: int, height: int, name: object) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"{name}: {width}x{height} is outside the limits of 1 to {MAX_PIXELS:,} pixels")


def _open(file: Path | BinaryIO) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=FORMATS)


def photos_in(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    if not (photos := [path for path in visible if path.suffix.lower() in SUFFIXES]):
        raise InputError(f"{folder}: the folder holds no images")
    # Frames are often named by a time in seconds, where 1.25 comes before 1.5.
    if all(re.fullmatch(r"[0-9]+\.[0-9]+", path.stem) for path in photos):
        return sorted(photos, key=lambda path: float(path.stem))
    return sorted(photos, key=natural_order)


def natural_order(path: Path) -> tuple[list[int | str], str]:
    """A key by which 2 comes before 10."""
    pieces = re.split(r"([0-9]+)", str(path.parent / path.stem).casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path.name


def is_photo(path: Path) -> bool:
    """Whether a file's content is a still picture. An animated GIF is a video."""
    with blame(path, *_DECODING_ERRORS):
        try:
            with _open(path) as image:
                return not (image.format == "GIF" and getattr(image, "is_animated", False))
        except UnidentifiedImageError:
            return path.suffix.lower() in SUFFIXES


def pixels_of(path: Path) -> int:
    with blame(path, *_DECODING_ERRORS), _open(path) as image:
        return image.width * image.height


def read_photo(file: Path | BinaryIO, name: str, rough: bool = False) -> Frame:
    """`rough` allows a smaller picture, which finds damage in a JPEG several times faster."""
    with blame(name, *_DECODING_ERRORS):
        try:
            image = _open(file)
        except UnidentifiedImageError:
            raise OSError("not a readable image") from None
    with image:
        if rough:
            image.draft("RGB", (1, 1))
        return photo_frame(image, name)


def photo_frame(image: Image.Image, name: str) -> Frame:
    """With its camera, if the photo says which lens took it."""
    upright = upright_rgb(image, name)
    lens = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
    return Frame(upright, name, camera=Camera.from_35mm(upright.size, lens))


def read_depth(path: Path) -> np.ndarray:
    """A depth image's own numbers."""
    with blame(path, *_DECODING_ERRORS):
        if path.suffix.lower() == ".npy":
            return np.array(np.load(path, mmap_mode="r"))  # Mapped first, so that a false header allocates nothing.
        with _open(path) as image:
            check_pixels(*image.size, path)
            return np.asarray(image)


def upright_rgb(image: Image.Image, name: object) -> Image.Image:
    """A copy with its EXIF orientation applied, in 8 bits, and with transparency laid over white."""
    check_pixels(*image.size, name)
    with blame(name, *_DECODING_ERRORS):
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white.
        return from_array(np.asarray(image).clip(0, 65535).astype(np.uint16), name)
    if image.mode == "F":
        return from_array(np.asarray(image), name)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.info.clear()
    return image if image.mode == "RGB" else image.convert("RGB")


def from_array(array: np.ndarray, name: object) -> Image.Image:
    """An image from (height, width), (height, width, channels) or (channels, height, width)."""
    channels = (1, 3, 4)
    if array.ndim == 3 and array.shape[2] not in channels and array.shape[0] in channels:
        array = array.transpose(1, 2, 0)
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in channels)):
        raise InputError(f"{name}: shape {array.shape} is not (height, width) with 1, 3 or 4 channels")
    if array.dtype != np.uint8:
        white = {"f": 1, "b": 1, "i": 255, "u": 65535 if array.itemsize == 2 else 255}.get(array.dtype.kind)
        if white is None or not (array.min() >= 0 and array.max() <= white):
            raise InputError(f"{name}: pixels must be floats from 0 to 1, integers from 0 to 255, or uint16")
        array = np.rint(array.astype(np.float32) * (255 / white)).astype(np.uint8)
    return upright_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array), name)


def read_still(still: Still, name: str) -> Frame:
    if isinstance(still, Frame):
        return still
    if isinstance(still, Path):
        return read_photo(still, str(still))
    if isinstance(still, Image.Image):
        return photo_frame(still, name)
    return Frame(from_array(np.asarray(still), name), name)
