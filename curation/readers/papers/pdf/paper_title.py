"""Finds the paper's title on its first page."""

import re

from curation.readers.papers.pdf.blocks import TextBlock
from curation.readers.papers.pdf.style import BodyStyle

_MIN_LENGTH = 20


def find_paper_title(first_page: list[TextBlock], body: BodyStyle, metadata_title: str) -> list[TextBlock]:
    """Return the blocks that print `metadata_title`, or else the most prominent ones. It may be a file name."""
    blocks = [block for block in first_page if block.word_count > 1 and block.role not in ("visual", "margin")]
    expected = normalize_title(metadata_title)
    parts = _select_prominent([block for block in blocks if normalize_title(block.text) in expected])
    if len(expected) >= _MIN_LENGTH and normalize_title("".join(block.text for block in parts)) == expected:
        return parts
    return _select_prominent(
        [b for b in blocks if b.size > 1.1 * body.size and not re.fullmatch(r"(?i)\w+ (article|paper)", b.text)]
    )


def _select_prominent(blocks: list[TextBlock]) -> list[TextBlock]:
    # A journal's name may be slightly larger than the title, but has fewer words.
    best = max(blocks, key=lambda b: b.size * (min(b.word_count, 3) + min(b.word_count, 10) / 25), default=None)
    # A change of font, as for a species name, splits a title into adjacent blocks.
    return [b for b in blocks if best and b.size == best.size and b.box.get_y_gap(best.box) < 3 * b.size]


def normalize_title(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())
