"""Deep, cut-off and oddly tagged images."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets.folder import default_loader

from project import photos, plan_of, write_images
from shiftgauge.data import cache, decoding
from shiftgauge.errors import UserError
from shiftgauge.models import loading
from shiftgauge.workflow import stages
from test_data import SAVERS, keys, picture

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def decoded(path, size=32, **options):
    return decoding.Decoded([path], size, **options).decode(0)


def grey(values, path):
    Image.fromarray(values).save(path)


def colour(values, path):
    """A 16-bit RGB PNG, which Pillow cannot write."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape, 16, 2, 0, 0, 0)
    chunks = header, b"IDAT" + zlib.compress(rows), b"IEND"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def write_deep(folder, black, white, dtype="u2", ending="png", save=grey, brightness=1.0):
    """A dark class in the lowest quarter of the range, and a light one in its upper half."""
    for name, shares in {"dark": RAMP / 4, "light": (1 + RAMP) / 2}.items():
        (folder / name).mkdir(parents=True)
        values = black + (white - black) * shares * brightness
        for i in range(2):
            save(values.astype(dtype), folder / name / f"{i}.{ending}")


def study_means(tmp_path):
    """By environment, the mean stored pixel of each class."""
    plan = plan_of(tmp_path, **photos())
    stages.run(plan.save(), "decode")
    found = {}
    for name, environment in plan.studies["tiny"].environments.items():
        part, _ = cache.read(plan.store.environment(environment.key))
        found[name] = [part.images.read()[part.labels == y].mean() / 255 for y in (0, 1)]
    return found


@pytest.mark.parametrize(
    "stored",
    [
        (0, 4095),
        (0, 1023),
        (0, 65535),
        (31744, 34815),
        (0, 4095, ">u2", "tif"),
        (0, 255, "i4", "tif"),
        (0, 2**20 - 1, "i4", "tif"),
        (-1024, 3071, "i4", "tif"),
        (0, 1, "f4", "tif"),
        (0, 4095, "u2", "png", colour),
    ],
)
def test_deep_images_keep_contrast_and_differences_in_brightness(tmp_path, stored):
    write_deep(tmp_path / "data/photos/one", *stored)
    write_deep(tmp_path / "data/photos/two", *stored, brightness=0.2)
    means = study_means(tmp_path)
    assert means["one"] == pytest.approx([0.125, 0.75], abs=0.005)
    assert means["two"] == pytest.approx([0.025, 0.15], abs=0.005)


def test_environments_from_different_sensors_each_keep_their_contrast(tmp_path):
    for name, white in {"one": 4095, "two": 65535}.items():
        write_deep(tmp_path / "data/photos" / name, 0, white)
    write_deep(tmp_path / "data/photos/three", 0, 255, "u1")
    for means in study_means(tmp_path).values():
        assert means == pytest.approx([0.125, 0.75], abs=0.005)


def test_the_window_is_part_of_an_environments_identity(tmp_path):
    write_deep(tmp_path / "one", 0, 1023)
    write_images(tmp_path, ["two"])
    before = keys(tmp_path)
    write_deep(tmp_path / "three", 0, 4095)
    after = keys(tmp_path)
    assert after["one"] != before["one"] and after["two"] == before["two"]


def test_a_checkpoint_remembers_the_window_it_trained_with(tmp_path):
    for name in ("one", "two"):
        write_deep(tmp_path / "data/photos" / name, 0, 4095)
    plan = plan_of(tmp_path, **photos(trials=1), steps=1)
    for stage in ("decode", "train"):
        stages.run(plan.save(), stage)
    window = loading.load(*tmp_path.glob("store/models/*/step-*")).network.architecture.window
    dark = tmp_path / "data/photos/one/dark/0.png"
    assert window == (0, 4095) and decoded(dark, 16, window=window).max() == 64
    grey(np.full((4, 4), 60000, "u2"), dark)
    with pytest.raises(UserError, match=r"0\.png reach 60000"):
        decoded(dark, window=window)


@pytest.mark.parametrize("name", [name for name in SAVERS if "deep" not in name])
def test_a_transform_and_domainbed_get_what_imagefolder_gives(tmp_path, name):
    SAVERS[name](path := tmp_path / name)
    theirs = np.asarray(default_loader(path))
    assert np.array_equal(np.asarray(decoding.opened(path)), theirs)
    assert np.array_equal(decoded(path, raw=True), theirs.transpose(2, 0, 1))
    assert decoding.opened(path, 1).mode == "L"


@pytest.mark.parametrize(("dtype", "name"), [("u2", "a.png"), ("i4", "a.tif"), ("f4", "a.tif")])
def test_a_transform_gets_a_deep_images_stored_values(tmp_path, dtype, name):
    grey(values := (RAMP * 4095).astype(dtype), path := tmp_path / name)
    assert np.array_equal(np.asarray(decoding.opened(path)), values)
    np.testing.assert_allclose(decoded(path, 16, raw=True)[0], RAMP * 255, atol=1)
    clipped = np.asarray(default_loader(path)).transpose(2, 0, 1)
    assert np.array_equal(decoded(path, 16, raw=True, scale_deep=False), clipped)


@pytest.mark.parametrize("name", SAVERS)
def test_any_image_is_shown_upright_in_rgb_and_left_as_it_was(tmp_path, name):
    SAVERS[name](tmp_path / name)
    with Image.open(tmp_path / name) as image:
        before = np.array(image)
        np.testing.assert_allclose(decoding.as_shown(image), np.dstack([picture()] * 3), atol=2)
        assert np.array_equal(image, before)


TURNED = struct.pack("<HHII", 274, 3, 1, 6)


@pytest.mark.parametrize("ending", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (b"II*\0\x08\0\0\0\x02\0" + TURNED + struct.pack("<HHI8s", 282, 2, 3, b"72"), 1),
        (b"not tags at all", 0),
    ],
    ids=["resolution as text", "garbage"],
)
def test_broken_exif_does_not_matter(tmp_path, ending, exif, turns):
    path = tmp_path / f"a.{ending}"
    Image.fromarray(np.rot90(picture(), turns)).save(path, exif=b"Exif\0\0" + exif, quality=100)
    np.testing.assert_allclose(decoded(path)[0], picture(), atol=3)


@pytest.mark.parametrize("ending", ["jpg", "png", "bmp", "gif", "tif", "ppm"])
def test_a_file_is_named_only_if_most_of_its_pixels_are_missing(tmp_path, ending):
    noise = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    Image.fromarray(noise).save(path := tmp_path / f"cut.{ending}")
    content, whole = path.read_bytes(), decoded(path, 128)
    path.write_bytes(content[: len(content) * 7 // 10])
    assert 0.6 < np.mean(decoded(path, 128) == whole) < 0.8
    path.write_bytes(content[: len(content) * 3 // 10])
    with pytest.raises(UserError, match=rf"cut\.{ending}.*most of its pixels are missing"):
        decoded(path)
    for level in (0, 128):  # whole, though it looks like a gap
        Image.new("L", (32, 32), level).save(path)
        assert (decoded(path) == level).all()


@pytest.mark.parametrize("mode", ["1", "P", "RGBA", "I;16"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_whole_black_tiff_is_not_taken_for_a_cut_off_one(tmp_path, mode, compression):
    (exif := Image.Exif())[0x0112] = 6
    Image.new(mode, (8, 6)).save(path := tmp_path / "a.tif", compression=compression, exif=exif)
    assert not np.asarray(decoding.opened(path)).any()


def test_a_study_names_a_cut_off_file(tmp_path):
    path = write_images(tmp_path / "data/photos") / "two/dark/3.png"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match=r"two/dark/3\.png"):
        study_means(tmp_path)
