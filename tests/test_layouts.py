"""Split folders, spellings of classes, and strays."""

import shutil
import unicodedata

import pytest

from project import photos, plan_of, write_images
from shiftgauge.data import folders
from shiftgauge.errors import UserError
from test_data import keys, opened


def rearranged(root, place):
    """Move each image to `place(class, its number)`, within its environment."""
    for path in list(root.glob("*/*/*.png")):
        folder = path.parents[1] / place(path.parent.name, int(path.stem))
        folder.mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    return root


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "data/photos", count=3)


def test_an_ordinary_folder_keeps_the_identity_that_stored_models_rely_on(tmp_path):
    for number, name in enumerate(["a/cat", "a/dog", "b/cat"]):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "0.pgm").write_bytes(b"P5 1 1 255 " + bytes([number]))
    assert keys(tmp_path)["a"] == "683ab875002037c8"


@pytest.mark.parametrize(
    "splits",
    [
        "train crossval test",
        "Training VAL Testing",
        "train valid",
        "seg_train seg_test",
        "TrainSet testset",
        "fold1 fold2 fold3",
        "train unseen",
        "train",
        "images",
        "images/train images/val",
    ],
)
def test_split_folders_are_the_same_data_as_none(root, splits):
    flat, names = keys(root), splits.split()
    assert keys(rearranged(root, lambda name, i: f"{names[i % len(names)]}/{name}")) == flat


def test_an_image_in_two_splits_counts_once(root):
    flat = keys(root)
    rearranged(root, lambda name, i: f"{'train' if i else 'crossval'}/{name}")
    for split in ("train", "crossval"):
        shutil.copytree(root / "one" / split, root / "one/full", dirs_exist_ok=True)
    assert keys(root) == flat


def test_known_classes_reveal_splits_of_any_name(root):
    flat = keys(root)
    for name, split in {"dark": "monday", "light": "friday"}.items():
        (root / "one" / split).mkdir()
        (root / "one" / name).rename(root / "one" / split / name)
    assert keys(root) == flat
    assert [y for _, y in folders.labelled(root / "one", ["LIGHT", "Dark"])] == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("classes", "inside"),
    [
        (("bus", "train"), ["", "", ""]),
        (("bus", "car", "train"), ["day", "night", "day"]),
        (("bus", "train"), ["train", "test", "val"]),
        (("empty", "full"), ["left", "right", "left"]),
        (("cat", "dog"), ["images"] * 3),
    ],
)
def test_classes_with_folders_inside_stay_the_classes(tmp_path, classes, inside):
    write_images(tmp_path, classes=classes, count=3)
    rearranged(tmp_path, lambda name, i: f"{name}/{inside[i]}")
    assert opened(tmp_path)["one"][2] == list(classes)


@pytest.mark.parametrize("train", ["train", "train/{}"])
def test_a_split_without_classes_is_refused(root, train):
    rearranged(root, lambda name, i: train.format(name) if i else "test")
    with pytest.raises(UserError, match=r"test/0\.png has no class"):
        opened(root)


def test_spellings_of_a_class_are_one_class(tmp_path):
    tidy = keys(write_images(tmp_path, classes=("apple", "éclair"), count=1))
    (tmp_path / "one/apple").rename(tmp_path / "one/Apple")
    (tmp_path / "two/éclair").rename(tmp_path / "two" / unicodedata.normalize("NFD", "ÉCLAIR"))
    assert keys(tmp_path) == tidy


def test_classes_that_differ_only_in_case_within_one_folder_stay_apart(tmp_path):
    _, labels, classes = opened(write_images(tmp_path, classes=("A", "a"), count=1))["one"]
    assert (labels.tolist(), classes) == ([0, 1], ["A", "a"])


def test_folders_without_images_are_not_environments(root):
    tidy = keys(root)
    for stray in (root / "splits/lists", root.parent / "docs"):
        stray.mkdir(parents=True)
        (stray / "notes.txt").write_text("notes")
    assert keys(root) == keys(root.parent) == tidy


def test_a_target_that_shares_no_class_with_its_sources_is_refused(tmp_path, root):
    (root / "one/dark").rename(root / "one/0")
    assert plan_of(tmp_path, **photos()).shards
    (root / "one/light").rename(root / "one/1")
    with pytest.raises(UserError, match="'one' shares no class with its sources, three, two"):
        plan_of(tmp_path, **photos())
