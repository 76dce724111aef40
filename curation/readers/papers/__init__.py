"""Reads a paper in any supported format into a `Paper`."""

import os

from curation.errors import RowError
from curation.readers.papers.document import Paper
from curation.readers.papers.sandbox import run_in_sandbox
from curation.store.paths import StoragePath

PDF_READER_VERSION = 1
"""Raise it when a PDF gives other text, so that stored indexes of PDFs are rebuilt."""
MAX_PDF_BYTES = 256 << 20
MAX_TEXT_BYTES = 64 << 20
FORMATS = {
    "jats": (".xml", ".nxml"),
    "latex": (".tex",),
    "archive": (".gz", ".tgz", ".tar"),
    "docling": (".json",),
    "pdf": (".pdf",),
}
"""The file extensions of each format, most reliable format first."""


def detect_format(name: str) -> str:
    return next((format for format, extensions in FORMATS.items() if name.lower().endswith(extensions)), "jats")


def read_paper(path: str | os.PathLike[str] | StoragePath) -> Paper:
    """Read the paper at `path`, a local path or a URL. Raise `RowError` with the cause if it cannot be read."""
    from curation.readers.files import resolve_input_path  # It imports Polars, which the child process does not need.
    from curation.readers.papers import archive, docling, jats, latex
    from curation.readers.papers.latex import source

    file = path if isinstance(path, StoragePath) else resolve_input_path(os.fspath(path))
    if file.get_size() is None:
        raise RowError("file_not_found")
    match detect_format(file.name):
        case "pdf":
            paper = run_in_sandbox(_parse_pdf, read_bounded(file, MAX_PDF_BYTES))
        case "docling":
            paper = run_in_sandbox(docling.read_docling, read_bounded(file, MAX_PDF_BYTES), file.parent)
        case "latex":
            paper = run_in_sandbox(latex.read_latex, source.inline_project(file), file.parent)
        case "archive":
            paper = archive.read_archive(file)
        case _:
            paper = run_in_sandbox(jats.read_jats, read_bounded(file, MAX_TEXT_BYTES), file.parent)
    if not paper.sections:
        raise RowError("no_text")
    return paper


def _parse_pdf(data: bytes) -> Paper:
    from curation.readers.papers.pdf.parser import read_pdf  # Only the child process needs PDFium and SciPy.

    return read_pdf(data)


def read_bounded(file: StoragePath, limit: int) -> bytes:
    if (file.get_size() or 0) > limit:
        raise RowError("too_large")
    return file.read()
