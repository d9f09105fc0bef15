"""Downloads, against a server on loopback."""

import gzip
import hashlib
import http.server
import io
import shutil
import tarfile
import threading
import zipfile

import pytest

from project import Project, photos, write_images
from shiftgauge.data.datasets import Dataset
from shiftgauge.data.download import download
from shiftgauge.errors import UserError


@pytest.fixture
def serve():
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in files:
                return self.send_error(404)
            content = files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if "cut" in self.path else content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def add(name, content=None):
            files.update({} if content is None else {f"/{name}": content})
            return f"http://127.0.0.1:{server.server_port}/{name}"

        yield add
        server.shutdown()


@pytest.fixture
def archive(tmp_path):
    write_images(tmp_path / "origin/kfold")
    shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "origin")
    return (tmp_path / "photos.zip").read_bytes()


def described(urls, content):
    source = {"urls": urls, "checksum": "md5:" + hashlib.md5(content).hexdigest()}
    return {"environments": ["one", "three", "two"], "downloads": {"photos.zip": source}}


def escaping(kind):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as file:
            file.writestr("../../escaped.png", "")
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz") as file:
            file.addfile(tarfile.TarInfo("../../escaped.png"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("dead", "404"),
        ("page", "a web page"),
        ("cut", "IncompleteRead"),
        ("other", "its checksum is"),
        ("zip", "outside the destination"),
        ("tar", "outside the destination"),
    ],
)
def test_a_bad_download_is_explained_and_leaves_nothing(tmp_path, serve, archive, fault, message):
    served = {
        "dead": None,
        "page": b"\n<!DOCTYPE html><p>Quota exceeded",
        "cut": archive,
        "other": archive + b"!",
    }
    if fault not in served:
        served[fault] = archive = escaping(fault)
    dataset = Dataset(
        path=tmp_path / "data/photos", **described([serve(fault, served[fault])], archive)
    )
    with pytest.raises(UserError, match=message) as error:
        download(dataset, "photos.zip")
    assert fault in ("zip", "tar") or f"put it at {tmp_path / 'data/photos.zip'}" in str(
        error.value
    )
    assert not list((tmp_path / "data").iterdir()) and not list(tmp_path.rglob("escaped.png"))


def test_an_archive_put_there_by_hand_is_used_and_kept(tmp_path, serve, archive):
    download(Dataset(path=tmp_path / "photos", **described([serve("dead")], archive)), "photos.zip")
    assert (tmp_path / "photos/kfold/one/dark/0.png").exists() and (
        tmp_path / "photos.zip"
    ).exists()


def test_mnist_is_checked_unpacked_and_comes_from_the_mirror(tmp_path, serve):
    name, content = "train-labels-idx1-ubyte.gz", b"\0\0\x08\x01\0\0\0\x01\x07"
    urls = [serve("wrong", gzip.compress(b"other")), serve("mirror", gzip.compress(content))]
    source = described(urls, content)["downloads"]["photos.zip"]
    download(Dataset(kind="rotated-mnist", path=tmp_path, downloads={name: source}), name)
    assert gzip.decompress((tmp_path / "raw" / name).read_bytes()) == content


def test_a_study_downloads_once_and_notices_later_edits(tmp_path, serve, archive):
    config = photos(trials=1, measures=["entropy"])
    config["datasets"]["photos"] |= described([serve("dead"), serve("mirror", archive)], archive)
    project = Project(tmp_path / "work", config)
    assert project.run()["download"] == 1
    assert not project.run()
    (project.folder / "data/photos/kfold/two/dark/0.png").unlink()
    assert {"decode", "train"} <= project.costly() and "download" not in project.costly()
