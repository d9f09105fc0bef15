"""Downloads. Nothing reaches the data folder until it is verified and whole."""

import hashlib
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

import pooch

from shiftgauge.data import digits
from shiftgauge.data.datasets import Dataset, Download
from shiftgauge.errors import UserError


def _verify(path: Path, checksum: str, gzipped: bool) -> None:
    """`gzipped` checks the unpacked content, since mirrors compress MNIST differently."""
    algorithm, expected = checksum.split(":")
    with path.open("rb") as file:
        if file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html")):
            raise UserError("it is a web page, not the file")
    if gzipped:
        found = hashlib.new(algorithm, digits.unpacked(path)).hexdigest()
    else:
        found = pooch.file_hash(str(path), algorithm)
    if found != expected:
        raise UserError(f"its checksum is {algorithm}:{found}, not {checksum}")


def _fetch(download: Download, file: Path, gzipped: bool, by_hand: Path) -> None:
    failures = []
    for url in download.urls:
        try:
            print(f"Downloading {url}", flush=True)
            pooch.HTTPDownloader(progressbar=True, chunk_size=2**20, timeout=60)(url, file, None)
            return _verify(file, download.checksum, gzipped)
        except (OSError, UserError) as error:
            failures.append(f"  {url}: {error}")
    raise UserError(
        f"Could not download {file.name}:\n" + "\n".join(failures) + "\n"
        f"Get it some other way and put it at {by_hand}, or change its `urls` in the config."
    )


def _extract(archive: Path, folder: Path) -> None:
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                for name in map(PurePosixPath, zipped.namelist()):
                    if name.is_absolute() or ".." in name.parts:
                        raise UserError(f"'{name}' would land outside the destination")
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
    except (OSError, EOFError, UserError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise UserError(f"Could not unpack {archive.name}: {error}. Nothing was kept.") from error


def download(dataset: Dataset, name: str) -> None:
    """Provide one of a dataset's downloads, unless it is there already."""
    destination, source = dataset.reader.destination(name), dataset.downloads[name]
    if destination.exists():
        return
    gzipped = not dataset.reader.archived
    by_hand = destination.parent / name
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=destination.parent) as scratch:
        file = Path(scratch, name)
        if by_hand.is_file():
            file = by_hand
            try:
                _verify(file, source.checksum, gzipped)
            except UserError as error:
                raise UserError(f"Cannot use {file}: {error}. Replace or delete it.") from error
        else:
            _fetch(source, file, gzipped, by_hand)
        if not gzipped:
            _extract(file, unpacked := Path(scratch, "unpacked"))
            inner = unpacked / destination.name
            file = inner if inner.is_dir() else unpacked
            dataset.reader.unpacked(name, file)
        shutil.move(file, destination)
