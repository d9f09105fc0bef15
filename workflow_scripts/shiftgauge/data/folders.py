"""Image folders as people have them: their environments, classes and files."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from shiftgauge.data.hashes import Hashes
from shiftgauge.data.split_names import are_splits
from shiftgauge.errors import UserError, unknown

# HEIC cannot be decoded, but listing it gets such a file named rather than passed over.
ENDINGS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
ENDINGS |= {".ppm", ".pgm", ".avif", ".heic"}
CLUTTER = ("__MACOSX", "@eaDir", "lost+found")


def name_of(path: Path) -> str:
    """A name with its accents in one form, whichever system wrote it."""
    return unicodedata.normalize("NFC", path.name)


def class_key(name: str) -> str:
    """The form under which class names compare: without case, and in one Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def _visible(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir(), key=name_of)
    except OSError as error:
        raise UserError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    return [p for p in entries if p.name[0] != "." and p.name not in CLUTTER]


def subfolders(folder: Path) -> dict[str, Path]:
    return {name_of(path): path for path in _visible(folder) if path.is_dir()}


def images_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every image at any depth. Links are followed, except back up the tree."""
    if (real := folder.resolve()) in above:
        return
    for path in _visible(folder):
        if path.is_dir():
            yield from images_in(path, (*above, real))
        elif path.suffix.lower() in ENDINGS:
            yield path


def _with_images(folder: Path) -> dict[str, Path]:
    above = (folder.resolve(),)
    return {name: path for name, path in subfolders(folder).items() if any(images_in(path, above))}


def _loose_image(folder: Path) -> Path | None:
    """An image directly in the folder."""
    images = (p for p in _visible(folder) if p.suffix.lower() in ENDINGS and not p.is_dir())
    return next(images, None)


def environments_in(root: Path) -> dict[str, Path]:
    """The folders with images, below any single wrapping folder such as `kfold/`."""
    found = _with_images(root)
    for _ in range(3):
        if len(found) == 1:
            inner = _with_images(*found.values())
            found = found if all(map(_loose_image, inner.values())) else inner
    if len(found) < 2:
        raise UserError(f"{root} must hold two or more environments: <environment>/<class>/<image>")
    return found


def _splits(folder: Path, known: Collection[str] = ()) -> list[Path]:
    """The folders that hold the class folders: `folder` itself, or its `train/`, `test/` and such.

    The keys of `known` classes settle which level has the classes. Failing that, the names do.
    """
    outer = _with_images(folder)
    inside = {name: set(map(class_key, _with_images(path))) for name, path in outer.items()}
    here = any(class_key(name) in known for name in outer)
    below = any(key in known for keys in inside.values() for key in keys)
    if here != below:
        split = below and not all(map(_loose_image, outer.values()))
    else:
        split = bool(outer) and are_splits(inside)
    return [each for path in outer.values() for each in _splits(path, known)] if split else [folder]


def classes_in(folders: Sequence[Path]) -> list[str]:
    """One sorted list for all environments, so that a missing class shifts no label.

    Spellings with one `class_key` are one class, unless a folder has both, as `A` and `a`.
    """
    unsplit = (folder for folder in folders if _splits(folder) == [folder])
    plain = (item for folder in unsplit for item in _with_images(folder).items())
    known = {class_key(name) for name, path in plain if _loose_image(path)}
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    distinct: set[str] = set()
    for folder in folders:
        for split in _splits(folder, known if len(folders) > 1 else ()):
            names = _with_images(split)
            distinct |= {key for key, count in Counter(map(class_key, names)).items() if count > 1}
            for name in names:
                spellings[class_key(name)][name] += 1
    classes: list[str] = []
    for key, counts in spellings.items():
        classes += counts if key in distinct else [max(counts, key=lambda n: (counts[n], n))]
    return sorted(classes)


def _label(name: str, classes: Sequence[str], folder: Path) -> int:
    if name in classes:
        return classes.index(name)
    alike = [index for index, each in enumerate(classes) if class_key(each) == class_key(name)]
    if len(alike) > 1:
        alike = [index for index in alike if unicodedata.normalize("NFC", classes[index]) == name]
    if not alike:
        raise unknown(f"class in {folder}:", name, classes)
    return alike[0]


def labelled(
    folder: Path, classes: Sequence[str], hashes: Hashes | None = None
) -> list[tuple[Path, int]]:
    """The images of `[<split>/]<class>/<image>`, each with its class's place in `classes`.

    An image in several splits counts once: `full/` often repeats `train/` and `crossval/`.
    """
    splits, hashes = _splits(folder, set(map(class_key, classes))), hashes or Hashes()
    if loose := next(filter(None, map(_loose_image, [folder, *splits])), None):
        raise UserError(f"{loose} has no class. Move it into a folder named after its class.")
    found: list[tuple[Path, int]] = []
    first: dict[tuple[str, int], Path] = {}  # the split that each image was first seen in
    for split in splits:
        for name, subfolder in _with_images(split).items():
            label = _label(name, classes, split)
            for path in images_in(subfolder):
                if len(splits) == 1 or first.setdefault((hashes.of(path), label), split) == split:
                    found.append((path, label))
    if not found:
        raise UserError(f"{folder} holds no images. Expected <class>/<image> inside it.")
    return found
