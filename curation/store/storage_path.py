"""The abstract interface of a file or directory, which `LocalPath` and `S3Path` implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Self


@dataclass(frozen=True, order=True)
class StoragePath(ABC):
    """Writes are atomic and survive a power loss. A missing file raises `FileNotFoundError`."""

    url: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0])

    def relative_to(self, directory: StoragePath) -> str:
        return self.url.removeprefix(directory.url).lstrip("/")

    @abstractmethod
    def read(self, start: int = 0, end: int | None = None) -> bytes: ...

    @abstractmethod
    def open(self) -> IO[bytes]:
        """Return a seekable reader."""

    @abstractmethod
    def to_polars_source(self) -> str | bytes:
        """Return what Polars reads fastest: the path of a local file, or the bytes of a remote one."""

    @abstractmethod
    def write_with(self, writer: Callable[[IO[bytes]], object], durable: bool = True) -> int:
        """Replace the file with what `writer` writes, and return its size. `durable=False` skips fsync."""

    def write(self, data: bytes) -> None:
        self.write_with(lambda file: file.write(data))

    @abstractmethod
    def create(self, data: bytes) -> bool:
        """Write the file unless it exists. Return True to exactly one of several concurrent writers."""

    @abstractmethod
    def move(self, target: Self) -> None: ...

    def sync(self) -> None:  # noqa: B027
        """Make the directory's entries survive a power loss."""

    @abstractmethod
    def get_size(self) -> int | None:
        """Return the size in bytes, or None if the file does not exist."""

    def get_etag(self) -> str | None:
        """Return the storage service's identifier of the file's content, if it has one."""
        return None

    @abstractmethod
    def list_files(self) -> dict[Self, int]:
        """Map each file below the directory to its size, sorted by name. A missing directory is empty."""

    @abstractmethod
    def list_children(self) -> list[Self]:
        """Return the directory's immediate files and subdirectories, sorted by name."""

    @abstractmethod
    def delete(self) -> None:
        """Delete the file, or the directory recursively, if it exists."""
