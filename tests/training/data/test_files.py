"""Archives and folders: .npz, IDX, CIFAR-10 and images by class."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from dpcalc import InputError
from dpcalc.training.data import load

FASHION = Path("/usr/share/datasets/fashion-mnist")
PIXELS = np.random.default_rng(0).integers(0, 256, (30, 3, 32, 32), dtype=np.uint8)
GREY = PIXELS[:, 0, :6, :5]
LABELS = (np.arange(30) // 10).astype(np.uint8)


def scaled(pixels):
    return torch.tensor(pixels) / 255


@pytest.mark.parametrize(
    "names",
    [
        ("x", "y", "x_test", "y_test"),
        ("X_train", "y_train", "X_test", "y_test"),
        ("train_images", "train_labels", "test_images", "test_labels"),
    ],
)
def test_npz_with_a_test_set(names, tmp_path):
    np.savez(tmp_path / "a.npz", **dict(zip(names, (GREY, LABELS, GREY[::2], LABELS[::2]), strict=True)))
    data = load(tmp_path / "a.npz")
    assert torch.equal(data.test.x[:, 0], scaled(GREY[::2]))
    assert len(data.train) + len(data.val) == 30


def test_npz_with_named_labels_groups_and_a_validation_set(tmp_path):
    np.savez(tmp_path / "a.npz", x=GREY, kind=LABELS, site=LABELS % 2, x_val=GREY[-4:], kind_val=LABELS[-4:])
    data = load(tmp_path / "a.npz", label="kind", group="site")
    assert data.val.y.tolist() == [2] * 4
    assert torch.equal(data.train.groups, data.train.y % 2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": GREY, "b": LABELS}, "holds 'a', 'b'"),
        ({"x": GREY, "y": LABELS.astype(object)}, "never unpickles"),
        ({"x": GREY, "y": LABELS, "x_test": GREY}, "but not both"),
    ],
)
def test_unusable_npz(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.npz")


def write_idx(folder, suffix=""):
    for name, step in (("train", 1), ("t10k", 3)):
        for role, array in (("images", GREY[::step]), ("labels", LABELS[::step])):
            content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()
            path = folder / f"{name}-{role}-idx{array.ndim}-ubyte{suffix}"
            path.write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx(suffix, tmp_path):
    write_idx(tmp_path, suffix)
    expected = load((GREY, LABELS), test_data=(GREY[::3], LABELS[::3]))
    assert load(tmp_path).fingerprint == expected.fingerprint
    images = tmp_path / f"train-images-idx3-ubyte{suffix}"
    images.write_bytes(images.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"train-images.*copy it again"):
        load(tmp_path)
    images.unlink()
    with pytest.raises(InputError, match="no file of images"):
        load(tmp_path)


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_has_its_published_shape_and_mean():
    data = load(FASHION)
    assert (len(data.train) + len(data.val), data.test.x.shape) == (60_000, (10_000, 1, 28, 28))
    assert data.test.y.bincount().tolist() == [1000] * 10
    assert float(data.train.x.mean()) == pytest.approx(0.286, abs=1e-3)


def test_cifar(tmp_path):
    records = np.column_stack([LABELS + 1, PIXELS.reshape(30, -1)])
    for name, part in (
        ("data_batch_1", records[:15]),
        ("data_batch_2", records[15:]),
        ("test_batch", records[8:12]),
    ):
        part.tofile(tmp_path / f"{name}.bin")
    (tmp_path / "batches.meta.txt").write_text("\n".join("jihgfedcba") + "\n\n")
    data = load(tmp_path)
    assert [data.classes[y] for y in data.test.y] == list("iihh")
    assert torch.equal(data.test.x, scaled(PIXELS[8:12]))
    assert len(data.train) + len(data.val) == 30
    records.ravel()[:-1].tofile(tmp_path / "test_batch.bin")
    with pytest.raises(InputError, match=r"test_batch\.bin is no CIFAR-10 batch"):
        load(tmp_path)


def write_images(folder, images, suffix="png", **options):
    for position, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{position:02}.{suffix}", **options)


@pytest.mark.parametrize("images", [GREY, np.moveaxis(PIXELS, 1, 3)])
def test_a_folder_of_images_equals_its_arrays(images, tmp_path):
    write_images(tmp_path, images, "PNG")
    for clutter in ("0/._00.png", "0/Thumbs.db", "README.txt"):
        (tmp_path / clutter).write_text("no image")
    assert load(tmp_path).fingerprint == load((images, LABELS)).fingerprint


def test_sixteen_bits_are_scaled(tmp_path):
    write_images(tmp_path, GREY.astype(np.uint16) * 257)
    assert load(tmp_path).fingerprint == load((GREY, LABELS)).fingerprint


def test_test_images_take_the_size_and_colours_of_the_training_ones(tmp_path):
    write_images(tmp_path / "Train", np.zeros((30, 100, 200), dtype=np.uint8))
    write_images(tmp_path / "Test", np.moveaxis(PIXELS, 1, 3), "jpg")
    data = load(tmp_path)
    assert data.test.x.shape == (30, 1, 32, 64)
    assert "resized to 64 by 32" in data.notes[1]
    assert load(tmp_path, image_size=8).train.x.shape[1:] == (1, 8, 8)


def test_a_broken_image_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="no images in a subfolder"):
        load(tmp_path)
    write_images(tmp_path, GREY)
    broken = tmp_path / "1" / "12.png"
    broken.write_bytes(broken.read_bytes()[:50])
    with pytest.raises(InputError, match=r"12\.png cannot be read as an image"):
        load(tmp_path)


@pytest.mark.parametrize(
    "deep",
    [
        GREY.astype(np.int32),
        GREY.astype(np.int32) * 100_000,
        GREY.astype(np.uint16) * 16,
        GREY.astype(np.float32) / 255,
        GREY.astype(np.float32) * 8 - 1000,
    ],
)
def test_deep_images_keep_their_levels(deep, tmp_path):
    write_images(tmp_path, deep, "tif")
    data = load(tmp_path)
    assert data.fingerprint == load((GREY, LABELS)).fingerprint
    assert "more than 8 bits" in data.notes[1]


def test_a_pixel_that_is_no_number_is_refused(tmp_path):
    write_images(tmp_path, np.where(GREY > 200, np.nan, GREY).astype(np.float32), "tif")
    with pytest.raises(InputError, match="NaN or infinite"):
        load(tmp_path)


@pytest.mark.parametrize(("ink", "ground", "seen"), [(0, "white", 255 - GREY), (255, "black", GREY)])
def test_ink_shows_on_a_transparent_ground(ink, ground, seen, tmp_path):
    write_images(tmp_path, np.stack([np.full_like(GREY, ink), GREY], axis=-1))
    data = load(tmp_path)
    assert data.fingerprint == load((seen, LABELS)).fingerprint
    assert f"Transparent pixels are read as {ground}." in data.notes


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_an_image_is_turned_as_its_exif_says(suffix, tmp_path):
    upright = np.broadcast_to(np.linspace(0, 250, 16, dtype=np.uint8)[:, None], (30, 16, 8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_images(tmp_path, np.rot90(upright, axes=(1, 2)), suffix, exif=exif)
    torch.testing.assert_close(load(tmp_path).train.x[0][0], scaled(upright[0]), atol=0.02, rtol=0)
