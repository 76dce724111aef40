"""`LocalPath`, and `resolve_path`, which maps a path or URL to a `LocalPath` or an `S3Path`."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO, Self

from curation.store.storage_path import StoragePath

TEMPORARY_MARKER = ".draft"
"""The suffix of a local file that is still being written. Only a killed process leaves one behind."""


class LocalPath(StoragePath):
    @property
    def path(self) -> Path:
        return Path(self.url)

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def open(self) -> IO[bytes]:
        return self.path.open("rb")

    def to_polars_source(self) -> str:
        return self.url

    def _write_temporary_file(self, writer: Callable[[IO[bytes]], object], durable: bool = True) -> Path:
        _create_directory(self.path.parent)
        temporary_file = self.path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_MARKER}")
        try:
            with temporary_file.open("wb") as file:
                writer(file)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        except BaseException:
            temporary_file.unlink(missing_ok=True)
            raise
        return temporary_file

    def write_with(self, writer: Callable[[IO[bytes]], object], durable: bool = True) -> int:
        temporary_file = self._write_temporary_file(writer, durable)
        size = temporary_file.stat().st_size
        temporary_file.replace(self.path)
        if durable:
            _sync_directory(self.path.parent)
        return size

    def create(self, data: bytes) -> bool:
        temporary_file = self._write_temporary_file(lambda file: file.write(data))
        try:
            os.link(temporary_file, self.path)
        except FileExistsError:
            return False
        finally:
            temporary_file.unlink()
        _sync_directory(self.path.parent)
        return True

    def move(self, target: Self) -> None:
        _create_directory(target.path.parent)
        self.path.replace(target.path)
        _sync_directory(target.path.parent)

    def link(self, target: Self) -> None:
        """Make `target` a hard link to this file, replacing it if it exists. The directory is not synced."""
        _create_directory(target.path.parent)
        temporary_file = target.path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_MARKER}")
        temporary_file.hardlink_to(self.path)
        temporary_file.replace(target.path)
        temporary_file.unlink(missing_ok=True)  # It remains if `target` already was that link.

    def sync(self) -> None:
        if self.path.exists():
            _sync_directory(self.path)

    def get_size(self) -> int | None:
        # Here and in `list_files`, constructing a `Path` for each file would take most of the time.
        return os.path.getsize(self.url) if os.path.isfile(self.url) else None  # noqa: PTH113, PTH202

    def list_files(self) -> dict[Self, int]:
        urls = [f"{directory.rstrip('/')}/{name}" for directory, _, names in os.walk(self.url) for name in names]
        files = [type(self)(url) for url in sorted(urls) if not url.endswith(TEMPORARY_MARKER)]
        return {file: size for file in files if (size := file.get_size()) is not None}

    def list_children(self) -> list[Self]:
        return sorted(self / path.name for path in self.path.glob("*") if path.suffix != TEMPORARY_MARKER)

    def delete(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.path.unlink(missing_ok=True)


def _create_directory(directory: Path) -> None:
    """Create `directory` and its missing ancestors, and fsync the parent of each."""
    if not directory.exists():
        _create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # Some network filesystems, and write-only directories, do not support it.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def resolve_path(url: str | os.PathLike[str]) -> StoragePath:
    url = os.fspath(url)
    if url.startswith("s3://"):
        from curation.store.s3 import S3Path  # boto3 is slow to import.

        return S3Path(url.rstrip("/"))
    return LocalPath(str(Path(url).expanduser().absolute()))
