"""Digits, splits and image folders."""

import gzip
import itertools
import shutil
import struct
import unicodedata

import numpy as np
import pytest
from PIL import Image

from project import plan_of, tiny, write_images
from shiftgauge.data import corruptions, decoding, digits, folders, photo_corruptions
from shiftgauge.data.datasets import Dataset, Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.images import Images
from shiftgauge.errors import UserError
from shiftgauge.workflow import stages
from shiftgauge.workflow.graph import Graph


def write_mnist(folder, zipped=False):
    """The embedded digits in MNIST's four files."""
    folder.mkdir(parents=True)
    images, labels = (a[::4].astype(np.uint8) for a in digits.read_embedded())
    for name, a in zip(
        digits.FILES, (images[250:], labels[250:], images[:250], labels[:250]), strict=True
    ):
        content = struct.pack(f">2xBB{a.ndim}I", 8, a.ndim, *a.shape) + a.tobytes()
        (folder / (name + ".gz" * zipped)).write_bytes(
            gzip.compress(content) if zipped else content
        )


def test_rotation_is_counter_clockwise_with_zero_fill():
    image = np.random.default_rng(0).integers(1, 256, (1, 28, 28), np.uint8)
    assert np.array_equal(digits.Rotated(image, 90)[np.arange(1)][0, 0], np.rot90(image[0]))
    assert digits.Rotated(image, 45)[np.arange(1)][0, 0, 0, 0] == 0


@pytest.mark.parametrize("dataset", ["RotatedMNIST-5k", "RotatedMNIST"])
def test_no_original_digit_serves_in_two_roles(tmp_path, monkeypatch, dataset):
    """Left unrotated, a digit is recognised by its pixels wherever it appears."""
    write_mnist(tmp_path / "data/MNIST/raw")
    monkeypatch.setattr(
        digits.Rotated, "__getitem__", lambda self, rows: self.digits[rows][:, None]
    )
    plan = plan_of(tmp_path, **tiny(dataset=dataset, trials=1, splits=2, samples=5000))
    stages.run(plan.save(), "decode")
    (shard,), training = plan.shards.values(), []
    for model in shard.models:
        roles = {}
        for key, (part, _) in Graph(plan).origins["tiny"].parts(shard, model, {}).items():
            roles.setdefault(key.split("/")[0], set()).update(
                x.tobytes() for x in part.images.read()
            )
        assert len(roles) == 4 and all(
            not a & b for a, b in itertools.combinations(roles.values(), 2)
        )
        assert sum(map(len, roles.values())) == (1250 if dataset == "RotatedMNIST" else 5000)
        training.append(roles["training"])
    assert training[0] != training[1]


def test_mnist_is_the_same_gzipped_or_not_and_other_digits_are_other_data(tmp_path):
    def keys(name):
        plan = plan_of(tmp_path / name, **tiny(dataset="RotatedMNIST"))
        return [e.key for e in plan.studies["tiny"].environments.values()]

    write_mnist(tmp_path / "plain/data/MNIST/raw")
    write_mnist(tmp_path / "zipped/data/MNIST", zipped=True)
    assert keys("plain") == keys("zipped") != keys("official")


def test_the_official_mnist_has_the_identity_planned_before_its_download(tmp_path, shared):
    plans = (
        plan_of(tmp_path, data_dir=d, **tiny(dataset="RotatedMNIST"))
        for d in (tmp_path, shared / "data")
    )
    assert len({tuple(plan.shards) for plan in plans}) == 1


@pytest.mark.parametrize("kind", corruptions.KINDS)
def test_corruptions_are_repeatable_and_grow_with_severity(kind):
    clean = digits.read_embedded()[0][::100]
    changes = [
        np.abs(corruptions.corrupt(clean, kind, s) - clean.astype(int)).mean() for s in (1, 3, 5, 5)
    ]
    assert 0 < changes[0] < changes[1] < changes[2] == changes[3]


def test_joined_images_read_in_the_order_asked():
    rng = np.random.default_rng(0)
    arrays = [rng.random((n, 2)) for n in (5, 1, 9)]
    rows = rng.integers(15, size=40)
    assert np.array_equal(
        Images.join([*map(Images.of, arrays)])[rows].read(), np.vstack(arrays)[rows]
    )


def picture():
    """Grey, so that every mode can hold it; white in one corner, so that it has an up."""
    pixels = np.full((32, 32), 85, np.uint8)
    pixels[:16, :16] = 255
    return pixels


def exif_turned(path):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(picture())).save(path, exif=exif, quality=100)


def transparent(path):
    grey = np.where(picture() == 255, 0, picture())
    Image.fromarray(np.dstack([grey] * 3 + [255 * (grey > 0)]).astype(np.uint8)).save(path)


SAVERS = {
    "upper.JPG": lambda path: Image.fromarray(picture()).convert("RGB").save(path, quality=100),
    "grey.png": lambda path: Image.fromarray(picture()).save(path),
    "cmyk.jpeg": lambda path: Image.fromarray(picture()).convert("CMYK").save(path, quality=100),
    "palette.gif": lambda path: Image.fromarray(picture()).convert("P").save(path),
    "deep.png": lambda path: Image.fromarray(picture().astype(np.uint16) * 257).save(path),
    "deep.tiff": lambda path: Image.fromarray(picture().astype(np.uint16) * 257).save(path),
    "really a png.jpg": lambda path: Image.fromarray(picture()).save(path, "PNG"),
    "turned.jpg": exif_turned,
    "transparent.png": transparent,
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_way_of_saving_an_image_gives_the_same_pixels(tmp_path, name):
    SAVERS[name](tmp_path / name)
    found = decoding.Decoded(list(folders.images_in(tmp_path)), 32)[np.arange(1)]
    np.testing.assert_allclose(found, np.broadcast_to(picture(), (1, 3, 32, 32)), atol=2)


def test_a_cut_off_jpeg_loads_and_an_unreadable_image_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(whole := tmp_path / "whole.jpg")
    (cut := tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:-500])
    (bad := tmp_path / "bad.jpg").write_text("<html>")
    both = decoding.Decoded([whole, cut], 64)[np.arange(2)]
    assert np.array_equal(both[0, :, :16], both[1, :, :16])
    with pytest.raises(UserError, match=r"bad\.jpg"):
        decoding.Decoded([whole, bad], 64)[np.arange(2)]


def opened(root):
    dataset = Dataset(path=root)
    each = [
        Environment(name=name, dataset=dataset, size=16).identified(Hashes())
        for name in dataset.reader.names()
    ]
    return {e.name: (e.key, *dataset.reader.open(e, Hashes())[:3][1:]) for e in each}


def keys(root):
    return {name: key for name, (key, *_) in opened(root).items()}


def test_an_untidy_folder_is_the_same_data_as_a_tidy_one(tmp_path):
    tidy = write_images(tmp_path / "tidy", ("Real World", "été"), ("café", "tea cup"), 3)
    untidy = shutil.copytree(tidy, tmp_path / "untidy/kfold")
    for junk in (
        "../__MACOSX/kfold/été/café/._0.png",
        ".DS_Store",
        "été/Thumbs.db",
        "été/café/._0.png",
        "été/café/notes.txt",
        "été/.ipynb_checkpoints/0.png",
        "été/empty/Thumbs.db",
    ):
        (untidy / junk).parent.mkdir(parents=True, exist_ok=True)
        (untidy / junk).write_text("junk")
    (untidy / "été/café/1.png").rename(untidy / "été/café/my photo.PNG")
    (untidy / "été/café/2.png").unlink()
    (untidy / "été/café/2.png").symlink_to(tidy / "été/café/2.png")
    (untidy / "été/café/loop").symlink_to(untidy / "été/café")
    (untidy / "été/café").rename(untidy / "été" / unicodedata.normalize("NFD", "café"))
    shutil.rmtree(untidy / "Real World")
    (untidy / "Real World").symlink_to(tidy / "Real World")
    assert keys(untidy.parent) == keys(tidy)


def test_a_class_missing_from_one_environment_shifts_no_label(tmp_path):
    write_images(tmp_path, classes=("a", "b", "c"), count=1)
    shutil.rmtree(tmp_path / "two/a")
    _, labels, classes = opened(tmp_path)["two"]
    assert (labels.tolist(), classes) == ([1, 2], ["a", "b", "c"])


@pytest.mark.parametrize("change", ["add", "change", "remove", "relabel"])
def test_an_image_changes_the_identity_of_its_own_environment_only(tmp_path, change):
    before, image = keys(write_images(tmp_path)), tmp_path / "two/dark/0.png"
    if change in ("add", "change"):
        Image.new("RGB", (9, 9)).save(image.with_name("new.png") if change == "add" else image)
    else:
        image.rename(tmp_path / ("two/light/new.png" if change == "relabel" else "gone"))
    assert [name for name, key in keys(tmp_path).items() if key != before[name]] == ["two"]


def test_folders_of_the_wrong_shape_say_what_is_expected(tmp_path):
    write_images(tmp_path)
    with pytest.raises(UserError, match="has no class"):
        opened(tmp_path / "one")
    (tmp_path / "one/dark/link.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"link\.png"):
        opened(tmp_path)


@pytest.mark.parametrize("kind", photo_corruptions.KINDS)
def test_photo_corruptions_grow_with_severity_whichever_rows_are_read_together(kind):
    clean = digits.read_embedded()[0][::500, None] // np.uint8([[[2]], [[3]], [[4]]]) + 20
    mild, middling, severe = (photo_corruptions.Corrupted(clean, kind, s) for s in (1, 3, 5))
    rows = np.arange(len(clean))
    changes = [np.abs(each[rows] - clean.astype(int)).mean() for each in (mild, middling, severe)]
    assert 0 < changes[0] < changes[1] < changes[2]
    assert np.array_equal(severe[rows][[7, 2]], severe[np.array([7, 2])])


def test_no_other_kind_takes_a_number_of_test_images():
    with pytest.raises(ValueError, match="only for the kind"):
        Dataset(kind="cifar10-c", test_images=100)


def test_a_corrupted_folder_can_use_a_sample_of_its_test_images(tmp_path):
    write_images(tmp_path, ("train", "test"), count=30)

    def opened(name, test_images):
        dataset = Dataset(kind="corrupted-folder", path=tmp_path, test_images=test_images)
        environment = Environment(name=name, dataset=dataset, size=16).identified(Hashes())
        return environment.key, dataset.reader.open(environment, Hashes()).labels.tolist()

    assert opened("clean", 20) == opened("clean", None)
    (key, few), (other_key, every) = opened("jpeg-1", 20), opened("jpeg-1", None)
    assert few == every[:20] and set(few) == {0, 1} and key != other_key


def test_a_corrupted_folder_trains_on_train_and_corrupts_test(tmp_path):
    write_images(tmp_path, ("train", "test"), count=30)
    dataset = Dataset(kind="corrupted-folder", path=tmp_path, environments=["brightness"])

    def environment(name):
        return Environment(name=name, dataset=dataset, size=16).identified(Hashes())

    clean, shifted = (
        dataset.reader.open(environment(n), Hashes()) for n in ("clean", "brightness-5")
    )
    assert set(clean.labels[dataset.reader.roles("", 60, 0).validation]) == {0, 1}
    dark = [each.images[np.flatnonzero(each.labels == 0)].mean() for each in (clean, shifted)]
    assert dark == pytest.approx([59.5, 59.5 + 0.4 * 255], abs=1)

    keys = [environment(name).key for name in ("clean", "brightness-5")]
    (tmp_path / "test/dark/0.png").unlink()
    assert environment("clean").key == keys[0] and environment("brightness-5").key != keys[1]
    with pytest.raises(UserError, match="brightness"):
        dataset.model_copy(update={"environments": ["brigthness"]}).reader.names()
