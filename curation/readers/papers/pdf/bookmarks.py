"""Locates the headings that a PDF's bookmarks name. It adds to those that the layout shows."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, islice

import pypdfium2 as pdfium

from curation.readers.papers.document import strip_heading_number
from curation.readers.papers.pdf.blocks import TextBlock
from curation.readers.papers.pdf.paper_title import normalize_title
from curation.readers.papers.pdf.titles import Title, count_number_words, split_number

_MAX_BOOKMARKS = 2_000
_MAX_TITLE_LENGTH = 150
_MAX_FIRST_TITLE_LENGTH = 30
"""A longer first bookmark is the paper's title."""


def read_bookmarks(document: pdfium.PdfDocument) -> dict[int, set[str]]:
    """Return the normalized titles of the bookmarks by page index, apart from the parts of the abstract."""
    titles, titles_by_level = defaultdict(set), {}
    for index, bookmark in enumerate(islice(document.get_toc(), _MAX_BOOKMARKS)):
        title = titles_by_level[bookmark.level] = _read_title(bookmark)
        page_index = destination.get_index() if (destination := bookmark.get_dest()) else None
        is_heading = 2 < len(title) <= (_MAX_TITLE_LENGTH if index else _MAX_FIRST_TITLE_LENGTH)
        if is_heading and page_index is not None and titles_by_level.get(bookmark.level - 1) != "abstract":
            titles[page_index].add(title)
    return titles


def _read_title(bookmark: pdfium.PdfBookmark) -> str:
    try:
        return normalize_title(strip_heading_number(bookmark.get_title()))
    except UnicodeDecodeError:  # an unpaired surrogate
        return ""


def locate_bookmarks(blocks: list[TextBlock], bookmarks: dict[int, set[str]]) -> Iterator[Title]:
    """Yield a title for each bookmark that is no heading yet, and that starts a block on its page."""
    located = {(b.page.index, normalize_title(split_number(b)[1])) for b in blocks if b.role == "heading"}
    for block in blocks:
        titles = bookmarks.get(block.page.index)
        if not titles or block.role not in ("prose", "other") or block.text[0].islower():
            continue
        words = [word.text for line in block.lines[:4] for word in line.words]
        start = count_number_words(block)
        for word_count, text in enumerate(accumulate(map(normalize_title, words[start:])), start + 1):
            if text not in titles or (block.page.index, text) in located:
                continue
            title = Title.from_opening(block, word_count)
            if _is_plausible(title):
                located.add((block.page.index, text))
                yield title
                break


def _is_plausible(title: Title) -> bool:
    """Exclude `Results show that`, and the authors and the abstract's run-in titles on the first page."""
    if not title.block.page.index and not title.number:
        return title.is_standard and not title.remainder
    return not title.remainder or title.remainder.text[0].isupper() or title.text.endswith((".", ":"))
