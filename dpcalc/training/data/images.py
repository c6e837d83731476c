"""A folder of images, with one subfolder for each class."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from dpcalc.errors import InputError
from dpcalc.training.data.labels import code_array
from dpcalc.training.data.records import Array, Examples, Source
from dpcalc.training.data.scaling import check_size

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_PARTS = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))
_LARGEST_SIDE = 64
_SIXTEEN_BITS = (0.0, 65535.0)
_GROUND_SAMPLE = 100


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """The size and colours that every image is brought to."""

    size: tuple[int, int] | None
    """None leaves each image its own."""
    grey: bool
    spans: dict[str, tuple[float, float]]
    """The values that become black and white, for each mode with more than 8 bits."""
    ground: str
    """The colour behind transparent pixels."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageFiles:
    """Images that are decoded only once they are chosen, so that `limit` saves time."""

    paths: list[Path]

    def geometry(
        self, train: Array, side: int | None, *, own_sizes: bool = False
    ) -> tuple[Geometry, tuple[str, ...]]:
        """The usual size and the colours of the training images, and notes on what that changes."""
        sizes, grey = [], True
        extremes: dict[str, list[float]] = {}
        transparent = []
        for position in train:
            with _open(self.paths[position]) as image:
                sizes.append(image.size[::-1] if _on_its_side(image) else image.size)
                grey &= Image.getmodebase(image.mode) == "L" and image.mode != "P"
                if depth := _depth(image):
                    values = _finite(image)
                    extremes.setdefault(depth, []).extend((float(values.min()), float(values.max())))
                elif image.has_transparency_data:
                    transparent.append(self.paths[position])
        width, height = mode(sizes)
        shrink = min(_LARGEST_SIDE / max(width, height), 1)
        size = (side, side) if side else (max(round(width * shrink), 1), max(round(height * shrink), 1))
        notes = []
        own_sizes = own_sizes and not side
        if not (side or own_sizes) and set(sizes) != {size}:
            notes.append(
                f"Images are resized to {size[0]} by {size[1]} pixels; `image_size` sets another size."
            )
        spans = {depth: (min(values), max(values)) for depth, values in extremes.items()}
        low, high = spans.get("I", _SIXTEEN_BITS)
        if low >= 0 and _SIXTEEN_BITS[1] / 2 < high <= _SIXTEEN_BITS[1]:
            spans["I"] = _SIXTEEN_BITS
        if extremes:
            notes.append(
                "Images of more than 8 bits are brought to 256 levels, over the range of the training ones."
            )
        if ground := _ground(transparent):
            notes.append(f"Transparent pixels are read as {ground}.")
        return Geometry(
            size=None if own_sizes else size, grey=grey, spans=spans, ground=ground or "white"
        ), tuple(notes)

    def decode(self, positions: Array, geometry: Geometry) -> Array:
        """Pixels from 0 to 255, as (N, C, H, W)."""
        assert geometry.size
        (width, height), channels = geometry.size, 1 if geometry.grey else 3
        check_size(len(positions) * height * width * channels)
        pixels = np.empty((len(positions), height, width, channels), dtype=np.uint8)
        for place, position in enumerate(positions):
            pixels[place] = _pixels(self.paths[position], geometry).reshape(height, width, channels)
        return np.moveaxis(pixels, 3, 1)

    def each(self, positions: Array, geometry: Geometry) -> Iterator[Array]:
        """Pixels from 0 to 255, as (H, W) or (H, W, 3)."""
        return (_pixels(self.paths[position], geometry) for position in positions)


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


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps a plain TIFF into memory, and scrambles one that is on its side.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{path} cannot be read as an image ({cause}). Replace or remove it.") from None


def _on_its_side(image: Image.Image) -> bool:
    """Whether EXIF swaps its width and height. Pillow has already swapped a TIFF's."""
    return "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _depth(image: Image.Image) -> str | None:
    """For more than 8 bits, "I" if they are integers and "F" if floats."""
    return image.mode[0] if image.mode[0] in "IF" else None


def _finite(image: Image.Image) -> Array:
    values = np.asarray(image, dtype=np.float64)
    if not np.isfinite(values).all():
        raise ValueError("a pixel is NaN or infinite")
    return values


def _ground(paths: list[Path]) -> str | None:
    """The colour that shows what is drawn on a transparent ground, if some of these images have one."""
    light = ink = 0.0
    see_through = False
    for path in paths[:: len(paths) // _GROUND_SAMPLE + 1]:
        with _open(path) as image:
            shade, alpha = np.asarray(image.convert("RGBA").convert("LA")).reshape(-1, 2).T / 255
        light, ink, see_through = light + shade @ alpha, ink + alpha.sum(), see_through or alpha.min() < 1
    if not see_through:
        return None
    return "black" if light > 0.75 * ink else "white"


def _pixels(path: Path, geometry: Geometry) -> Array:
    with _open(path) as file:
        if geometry.size:  # JPEG decodes much faster at a fraction of its size.
            file.draft(None, geometry.size[::-1] if _on_its_side(file) else geometry.size)
        image = ImageOps.exif_transpose(file)
        if depth := _depth(image):  # Converting to 8 bits would clip, not scale.
            if depth not in geometry.spans:
                raise ValueError("its pixels are floats, unlike those of the training images")
            low, high = geometry.spans[depth]
            levels = (_finite(image) - low) * 255 / (high - low or 1)
            # The small addition keeps a float just under a level from falling to the one below.
            image = Image.fromarray((levels + 1e-3).clip(0, 255).astype(np.uint8))
        elif image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, geometry.ground), image.convert("RGBA")
            )
        return np.asarray(image.convert("L" if geometry.grey else "RGB").resize(geometry.size or image.size))
