"""A folder of images, with one subfolder for each class."""

from dataclasses import dataclass
from pathlib import Path
from statistics import mode

import numpy as np
from PIL import Image, ImageOps

from dpcalc.errors import InputError
from dpcalc.training.data.labels import code_array
from dpcalc.training.data.records import Array, Examples, Source
from dpcalc.training.data.scaling import check_size

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_PARTS = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))
_LARGEST_SIDE = 64


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """The size and colours that every image is brought to."""

    size: tuple[int, int]
    grey: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageFiles:
    """Images that are decoded only once they are chosen, so that `limit` saves time."""

    paths: list[Path]

    def geometry(self, train: Array, side: int | None) -> tuple[Geometry, tuple[str, ...]]:
        """The usual size of the training images, scaled down if it is large, and a note if any is resized."""
        sizes, grey = [], True
        for position in train:
            with _open(self.paths[position]) as image:
                sizes.append(image.size)
                grey &= Image.getmodebase(image.mode) == "L" and image.mode != "P"
        width, height = mode(sizes)
        shrink = min(_LARGEST_SIDE / max(width, height), 1)
        size = (side, side) if side else (max(round(width * shrink), 1), max(round(height * shrink), 1))
        note = f"Images are resized to {size[0]} by {size[1]} pixels; `image_size` sets another size."
        return Geometry(size=size, grey=grey), () if side or set(sizes) == {size} else (note,)

    def decode(self, positions: Array, geometry: Geometry) -> Array:
        """Pixels from 0 to 255, as (N, C, H, W)."""
        (width, height), channels = geometry.size, 1 if geometry.grey else 3
        check_size(len(positions) * height * width * channels)
        pixels = np.empty((len(positions), height, width, channels), dtype=np.uint8)
        for place, position in enumerate(positions):
            pixels[place] = _pixels(self.paths[position], geometry).reshape(height, width, channels)
        return np.moveaxis(pixels, 3, 1)


def read_images(folder: Path) -> Source:
    """Classes are the subfolders of `folder`, or of its train, val and test folders."""
    inside = {path.name.lower(): path for path in _subfolders(folder)}
    train, val, test = (next((inside[name] for name in names if name in inside), None) for names in _PARTS)
    # A class may be called "train" too, but then it holds images and no folders.
    if train is None or not _subfolders(train):
        return Source(train=_examples(folder))
    held_val, held_test = (None if part is None else _examples(part) for part in (val, test))
    return Source(train=_examples(train), val=held_val, test=held_test)


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and _visible(path.name))


def _examples(folder: Path) -> Examples:
    found = [
        (path, subfolder.name)
        for subfolder in _subfolders(folder)
        for path in sorted(subfolder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES and all(map(_visible, path.parts[len(subfolder.parts) :]))
    ]
    if not found:
        raise InputError(
            f"{folder} holds no IDX files, no CIFAR-10 batches in the binary version, and no images in a "
            "subfolder for each class. Give such a folder, or the path of a table or an .npz file."
        )
    paths, names = zip(*found, strict=True)
    return Examples(
        features=ImageFiles(paths=list(paths)), labels=code_array(np.array(names), "label"), kind="image"
    )


def _open(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise _unreadable(path, error) from None


def _pixels(path: Path, geometry: Geometry) -> Array:
    with _open(path) as file:
        try:
            file.draft(None, geometry.size)  # JPEG decodes much faster at a fraction of its size.
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Converting 16 bits to 8 would clip, not scale.
                image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
            return np.asarray(image.convert("L" if geometry.grey else "RGB").resize(geometry.size))
        except (OSError, ValueError, SyntaxError) as error:
            raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.")
