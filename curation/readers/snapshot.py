"""Reads an input file as it was when listed, although a logger may rotate or truncate it during the run."""

import hashlib
import io
import os
from collections.abc import Buffer, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, cast

import xxhash

from curation.errors import Stopped
from curation.store.paths import LocalPath, StoragePath

_SAMPLE_BYTES = 4096
_DIGEST_BLOCK_BYTES = 1 << 20


class InputChangedError(Stopped):
    def __init__(self, file: StoragePath) -> None:
        super().__init__(f"{file} was rotated, truncated or replaced while it was being read. Run again.")


@dataclass(frozen=True)
class Snapshot:
    file: StoragePath
    size: int
    fingerprint: int | str | None
    """For a local file, a hash of both ends of its first `size` bytes, which appending preserves. Else its ETag."""

    def check_unchanged(self) -> None:
        """Raise `InputChangedError` unless `file` still starts with the listed content."""
        with suppress(FileNotFoundError):
            if take_snapshot(self.file, self.size, prefix_bytes=0)[0] == self:
                return
        raise InputChangedError(self.file)

    def compute_digest(self, start: int = 0, end: int | None = None) -> str:
        """Identify the content of a byte range. A remote file's ETag does so without a download."""
        if isinstance(self.fingerprint, str):
            return f"{self.fingerprint} {start} {end}"
        digest, end = hashlib.sha256(), self.size if end is None else end
        with self.open() as stream:
            stream.seek(start)
            while block := stream.read(min(_DIGEST_BLOCK_BYTES, end - stream.tell())):
                digest.update(block)
        return digest.hexdigest()

    def open(self) -> IO[bytes]:
        """Return a seekable reader of the listed content, which raises `InputChangedError` if that no longer exists."""
        if isinstance(self.file, LocalPath):
            return cast(IO[bytes], _RotationSafeReader(self))
        self.check_unchanged()
        return self.file.open()


def take_snapshot(file: StoragePath, size: int, prefix_bytes: int = 4) -> tuple[Snapshot, bytes]:
    """Return the snapshot of `file`, and at least its first `prefix_bytes` bytes. A local file is opened once."""
    if not isinstance(file, LocalPath):
        return Snapshot(file, size, file.get_etag()), file.read(0, prefix_bytes) if size and prefix_bytes else b""
    with io.FileIO(file.url) as stream:
        ends = _read_ends(stream, size)
    return Snapshot(file, size, xxhash.xxh3_64_intdigest(ends)), ends[:_SAMPLE_BYTES]


class _RotationSafeReader(io.RawIOBase):
    """Verifies the fingerprint after each read. On a mismatch, continues in the renamed or copied file."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._offset = 0
        self._stream: io.FileIO | None = None

    def readinto(self, buffer: Buffer) -> int:
        data = self.read(len(view := memoryview(buffer)))
        view[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return self.readall()
        while True:
            if self._stream is None:
                self._stream = self._open_matching_file()
            data = os.pread(self._stream.fileno(), size, self._offset)
            if self._matches(self._stream):
                self._offset += len(data)
                return data
            self._stream.close()
            self._stream = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._snapshot.size)[whence]
        return self._offset

    def readable(self) -> bool:
        return True

    seekable = readable

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        super().close()

    def _matches(self, stream: io.FileIO) -> bool:
        return xxhash.xxh3_64_intdigest(_read_ends(stream, self._snapshot.size)) == self._snapshot.fingerprint

    def _open_matching_file(self) -> io.FileIO:
        file = self._snapshot.file
        for candidate in _iter_rotation_candidates(file):
            with suppress(FileNotFoundError, PermissionError):
                if self._matches(stream := io.FileIO(candidate.url)):
                    return stream
                stream.close()
        raise InputChangedError(file)


def _iter_rotation_candidates(file: StoragePath) -> Iterator[StoragePath]:
    yield file
    yield from (sibling for sibling in file.parent.list_children() if sibling.get_size())


def _read_ends(stream: io.FileIO, size: int) -> bytes:
    """Return up to `_SAMPLE_BYTES` from each end of the first `size` bytes."""
    head = os.pread(stream.fileno(), min(size, _SAMPLE_BYTES), 0)
    return head if size <= _SAMPLE_BYTES else head + os.pread(stream.fileno(), _SAMPLE_BYTES, size - _SAMPLE_BYTES)
