"""Datasets as the config describes them, and the identity of each of their environments."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from shiftgauge.data import kinds
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.kinds.base import Kind
from shiftgauge.data.table_files import is_table
from shiftgauge.files import digest
from shiftgauge.schema import Settings
from shiftgauge.versions import DATA_VERSION


class Mirror(Settings):
    """Another archive of a dataset. Its bytes may vary, so its unpacked files are checked."""

    url: str
    folder: Annotated[str, Field(pattern=r"^[^/.]")]  # the dataset's, in it; `*` is any name
    contents: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]+$")]  # see `folder_checksum`


class Download(Settings):
    urls: list[str] = Field(min_length=1)  # tried in order
    checksum: Annotated[str, Field(pattern=r"^(md5|sha1|sha256):[0-9a-f]+$")]
    mirror: Mirror | None = None  # tried last


class Dataset(Settings):
    kind: Annotated[str, AfterValidator(kinds.checked)] = "folder"
    path: Path = Path()  # relative to data_dir
    environments: list[str] = []  # of a folder yet to be downloaded; or the corruptions to use
    downloads: dict[str, Download] = {}  # by file name
    test_images: PositiveInt | None = None  # how many of them a corrupted folder uses
    # The columns of a table. The inputs are its `text`, or else `features`; by default, all others.
    label: str = "label"
    environment: str = "environment"
    text: str = ""
    features: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _kind_from_path(cls, given: Any) -> Any:
        is_file = isinstance(given, dict) and is_table(given.get("path"))
        return {"kind": "table"} | given if is_file else given

    @model_validator(mode="after")
    def _test_images_are_used(self) -> "Dataset":
        if self.test_images and self.kind != "corrupted-folder":
            raise ValueError("`test_images` is only for the kind corrupted-folder. Remove it")
        return self

    @property
    def reader(self) -> Kind:
        return kinds.named(self.kind)(self)


class Environment(Settings):
    """Everything needed to build one environment's arrays; `key` names their content."""

    name: str
    dataset: Dataset
    size: int = 0  # side of a folder's images
    raw: bool = False  # list and decode a folder as DomainBed does
    key: str = ""

    def identified(self, hashes: Hashes) -> "Environment":
        content = self.dataset.reader.identity(self, hashes)
        key = digest(DATA_VERSION, self.dataset.kind, self.size, self.raw, content)
        return self.model_copy(update={"key": key})
