"""Words, and the lines that they form."""

import re
from collections.abc import Iterable, Iterator
from operator import sub
from typing import NamedTuple

from curation.readers.papers.pdf.geometry import Box

LINE_END_HYPHEN = "\x02"
"""PDFium's code for a hyphen at the end of a line."""
_CAPTION_WORD = re.compile(r"(?i:fig(ure|\.)|table)(?![a-z])")
_SPACED_LABEL = re.compile(
    r"(F ?I ?G( ?U ?R ?E| ?\.)|T ?A ?B ?L ?E|S ?C ?H ?E ?M ?E) ([A-Z]? ?\d( \d(?= (?![a-z])))?|[IVX])"
)
_ARROW_BEFORE_LABEL = re.compile(r"[^(\[\d] (?i:fig\.|figure|table) \d+[.:]? [A-Z]")
"""A symbol font may store the arrow under any code."""
_PUNCTUATED_LABEL = re.compile(r"(?=[FT])((?i:fig\.?|figure|table)) ?(?:-(\d+)|\((\d+)\))(\S*)")
_BOLD_FONT = re.compile(r"bold|black|heavy|demi|medi(um|ital)?$|bx|[-.](bd?i?|sb)(\+.*)?$|T[BZ]$|^cmb\d", re.IGNORECASE)


class Word(NamedTuple):
    text: str
    box: Box
    baseline: float
    size: float
    font: str

    @property
    def style(self) -> tuple[str, float]:
        return self.font, self.size


class TextLine:
    """Words that are drawn consecutively on one baseline."""

    def __init__(self, words: list[Word]) -> None:
        self.words = words
        texts, boxes, _, word_sizes, word_fonts = zip(*words, strict=True)
        self.text = " ".join(texts)
        self.fonts: dict[str, int] = {}
        """The number of characters in each font, apart from a leading number."""
        sizes: dict[float, int] = {}
        start = int(len(words) > 1 and self.text[0].isdigit())
        if word_fonts.count(word_fonts[0]) == word_sizes.count(word_sizes[0]) == len(words):  # the usual case
            self.fonts[word_fonts[0]] = sizes[word_sizes[0]] = sum(map(len, texts[start:]))
        else:
            for text, _, _, size, font in words[start:]:
                self.fonts[font] = self.fonts.get(font, 0) + len(text)
                sizes[size] = sizes.get(size, 0) + len(text)
        self.font = max(self.fonts, key=self.fonts.__getitem__)
        # In small capitals, only the initials have the nominal size.
        self.size = max(sizes) if self.text.isupper() else max(sizes, key=sizes.__getitem__)
        main_word = words[word_sizes.index(self.size)]
        self.baseline = main_word.baseline
        lefts, _, rights, _ = zip(*boxes, strict=True)
        self.box = Box(lefts[0], main_word.box.top, max(rights), main_word.box.bottom)
        max_gap = max(map(sub, lefts[1:], rights, strict=False), default=0)
        self.gap_count = len(split_at_gaps(words, 1.3 * self.size)) - 1 if max_gap > 1.3 * self.size else 0
        """The number of gaps that are too wide for word spacing."""

    @property
    def is_bold(self) -> bool:
        return bool(_BOLD_FONT.search(self.font))


def split_at_gaps(words: list[Word], min_gap: float) -> list[list[Word]]:
    groups = [[words[0]]]
    for word in words[1:]:
        if word.box.left - groups[-1][-1].box.right > min_gap:
            groups.append([])
        groups[-1].append(word)
    return groups


def normalize_label(line: TextLine) -> TextLine:
    """Rewrite a leading `F I G U R E 1 2`, `▶ Figure 12`, `Figure-12` or `Figure (12)` as a plain label."""
    words = line.words
    if _ARROW_BEFORE_LABEL.match(line.text) and words[0].font != words[1].font:
        return TextLine(words[1:])
    if match := _PUNCTUATED_LABEL.match(line.text):
        end = match[0].count(" ") + 1
        return TextLine([_join_words(words[:end])._replace(text=match.expand(r"\1 \2\3\4")), *words[end:]])
    if (match := _SPACED_LABEL.match(line.text)) and " " in match[1]:
        start, end = match[1].count(" ") + 1, match[0].count(" ") + 1
        return TextLine([_join_words(words[:start]), _join_words(words[start:end]), *words[end:]])
    return line


def _join_words(words: list[Word]) -> Word:
    return words[0]._replace(text="".join(word.text for word in words), box=Box.from_boxes(word.box for word in words))


def group_into_lines(words: Iterable[Word]) -> Iterator[TextLine]:
    line_words: list[Word] = []
    for word in words:
        # Nearly every word follows the previous one closely on the same baseline.
        if line_words and not (
            word.baseline == (previous := line_words[-1]).baseline
            and 0 <= word.box.left - previous.box.right < word.size
        ):
            size, gap = max(word.size, previous.size), word.box.left - previous.box.right
            if (
                abs(previous.baseline - word.baseline) > 0.75 * size
                or word.box.left < previous.box.left - size
                or (gap > size and _CAPTION_WORD.match(word.text))  # captions side by side
            ):
                yield TextLine(line_words)
                line_words = []
        line_words.append(word)
    if line_words:
        yield TextLine(line_words)
