"""Finds where a legend ends: on another page, after further paragraphs, or at the top of its table."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile

from curation.readers.papers.pdf.blocks import CAPTION, SENTENCE_END, TextBlock, is_table, parse_caption
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.style import BodyStyle

_MARKER = re.compile(r"(?i:\W*cont(?:inued|['’]?d)?|.*\(cont(?:inued|['’]?d|(?=\.)))\b(?! (?!from)[a-z])[\s.:)\]]*")
"""Matches from the label to the end of `(continued)`, but not `Continued growth` or `(continued on next page)`."""
_PAGE_NOTICE = re.compile(
    r"\W*(?:(?:see )?(?:figure |legend |caption ){1,2})?(?:continue[ds] )?"
    r"(?:(?:on|at the bottom of) (?:the )?(?:next|following|previous) page|overleaf)\W*",
    re.IGNORECASE,
)
_PANEL = re.compile(r"\(?[A-Ha-h][),.]? [A-Z]")
_NOTE = re.compile(r"(Notes?|Sources?|Legend|Abbreviations) ?[:.] ")


def find_marker(caption: TextBlock) -> re.Match[str] | None:
    """Return the match in `caption.text` that marks `caption` as the continuation of an earlier one."""
    start = parse_caption(caption).end()
    return _MARKER.match(caption.text, start, len(caption.lines[0].text)) or _MARKER.match(caption.text, start)


def get_legend(caption: TextBlock) -> str:
    """Return the text of `caption` after its label and its continuation marker. A notice has none."""
    text = caption.text[(find_marker(caption) or parse_caption(caption)).end() :]
    return "" if is_notice(text) else text.strip()


def is_notice(text: str) -> bool:
    """Whether `text` is only a pointer to an adjacent page, with or without a label."""
    label = CAPTION.match(text)
    return bool(_PAGE_NOTICE.fullmatch(text[label.end() if label else 0 :]))


def join_continued_legends(blocks: list[TextBlock]) -> list[TextBlock]:
    """Remove the notices below the captions of one page, and join `Figure 1. Continued` to the legend below it."""
    labels = set[str]()
    blocks = list(blocks)
    for caption in sorted((block for block in blocks if block.role == "caption"), key=lambda block: block.box.top):
        index, label, text = blocks.index(caption), parse_caption(caption)["label"], caption.text
        if is_notice(text) and label in labels:
            blocks.remove(caption)
        elif len(caption.lines) > 1 and is_notice(caption.lines[-1].text) and not is_notice(text):
            blocks[index] = TextBlock(caption.page, caption.lines[:-1], "caption")
            blocks.append(TextBlock(caption.page, caption.lines[-1:], "margin"))
        elif find_marker(caption) and not get_legend(caption) and not is_table(caption):
            legend = next((block for block in blocks if _is_legend_below(block, caption)), None)
            if legend:
                blocks[index] = TextBlock(caption.page, caption.lines + legend.lines, "caption")
                blocks.remove(legend)
        labels.add(label)
    return blocks


def join_legend_paragraphs(blocks: list[TextBlock], body: BodyStyle) -> Iterator[TextBlock]:
    """Join to each caption the paragraphs between it and its table, or those of a figure's legend."""
    end = 0
    for index, block in enumerate(blocks):
        if index < end:
            continue
        if block.role == "caption":
            count_paragraphs = _count_table_paragraphs if is_table(block) else _count_figure_paragraphs
            end = index + 1 + count_paragraphs(blocks[index:], body)
            block = TextBlock(block.page, [line for part in blocks[index:end] for line in part.lines], "caption")
        yield block


def _count_table_paragraphs(blocks: list[TextBlock], body: BodyStyle) -> int:
    """Count the paragraphs between the caption, which is the first of `blocks`, and the rows of its table."""
    count = len(list(takewhile(lambda pair: _is_text_below(*pair, body), pairwise(blocks))))
    last, rows = blocks[count], blocks[count + 1 : count + 3]
    has_rows = any(row.is_tabular for row in rows) and rows[0].role == "other"
    return count if has_rows and 0 < rows[0].box.top - last.box.bottom < 2 * last.size else 0


def _count_figure_paragraphs(blocks: list[TextBlock], body: BodyStyle) -> int:
    """Count the notes and paragraphs in small print that follow the caption, which is the first of `blocks`."""
    caption = blocks[0]

    def is_legend(previous: TextBlock, block: TextBlock) -> bool:
        if _NOTE.match(block.text) and block.box.get_x_gap(previous.box) < 0:
            return -2 < block.box.top - previous.box.bottom < 2 * block.size
        is_small_print = abs(block.size - caption.size) < 0.3 < body.size - block.size and block.word_count > 4
        is_small_print &= block.box.top - previous.box.bottom < 0.8 * block.size or bool(_PANEL.match(block.text))
        follows_title = previous is caption and _is_legend_of_title(block, caption)
        return (is_small_print or follows_title) and _is_text_below(previous, block, body)

    return len(list(takewhile(lambda pair: is_legend(*pair), pairwise(blocks))))


def _is_legend_of_title(paragraph: TextBlock, caption: TextBlock) -> bool:
    is_adjacent = paragraph.box.top - caption.box.bottom < 0.6 * caption.size
    is_distinct = paragraph.text[0] == "(" or (paragraph.text[0].isupper() and paragraph.size != caption.size)
    return is_adjacent and is_distinct and all(line.is_bold for line in caption.lines)


def _is_text_below(previous: TextBlock, block: TextBlock, body: BodyStyle) -> bool:
    return (
        block.role in ("prose", "other")
        and -2 < block.box.top - previous.box.bottom < 1.3 * block.size
        and abs(block.lines[0].box.left - previous.box.left) < 3
        and block.box.width > 0.8 * body.width
        and all(line.gap_count <= (len(line.words[0].text) == 1) for line in block.lines)  # a tab after a panel letter
    )


def split_captions_at_rules(blocks: list[TextBlock], graphics: list[Box]) -> Iterator[TextBlock]:
    """End a table's caption where a rule or grid starts between its lines. A rule may also follow the bare label."""
    for block in blocks:
        if block.role == "caption" and is_table(block):
            tops = [box.top for box in graphics if box.get_x_gap(block.box) < -0.7 * block.box.width]
            for index, (above, below) in enumerate(pairwise(block.lines), 1):
                is_label = CAPTION.fullmatch(above.text)
                if not is_label and any(above.baseline < top < below.box.top + 1 for top in tops):
                    yield TextBlock(block.page, block.lines[:index], "caption")
                    block = TextBlock(block.page, block.lines[index:])
                    break
        yield block


def split_wrapped_captions(blocks: Iterable[TextBlock]) -> Iterator[TextBlock]:
    """Reduce a caption that starts beside its figure and ends below it to its narrow lines. It keeps all its text."""
    for block in blocks:
        if block.role == "caption" and len(block.lines) > 4:
            narrow_lines = block.lines[
                : [*(x.box.width > 0.6 * block.box.width for x in block.lines), True].index(True)
            ]
            if (
                3 < len(narrow_lines) < len(block.lines)
                and block.lines[len(narrow_lines)].box.width > 0.8 * block.box.width
            ):
                yield TextBlock(block.page, block.lines[len(narrow_lines) :], "legend")
                text, block = block.text, TextBlock(block.page, narrow_lines, "caption")
                block.text = text
        yield block


def append_overflowing_legend(blocks: list[TextBlock], next_blocks: list[TextBlock], body: BodyStyle) -> None:
    """If the last of a page's `blocks` is a caption that continues without a label, append that text to it."""
    caption = max((b for b in blocks if b.role != "margin"), key=lambda block: block.box.bottom, default=None)
    if not caption or caption.role != "caption" or len(caption.lines) < 2:
        return
    last = caption.lines[-1]
    is_announced = abs(last.size - body.size) > 0.3 and any(is_notice(block.text) for block in blocks)
    for block in sorted((b for b in next_blocks if b.role != "margin"), key=lambda block: block.box.top):
        is_same_size = abs(block.size - last.size) < 0.6
        if is_announced and block.role != "caption" and not is_same_size:
            continue  # The announced part may be at the bottom of the page.
        is_legend = is_same_size and block.role in ("prose", "other") and not block.is_tabular and block.word_count > 4
        is_unfinished = not SENTENCE_END.search(caption.text) and last.box.right > caption.box.right - 7 * last.size
        is_mid_sentence = is_unfinished and block.text[0].islower() and last.font in block.lines[0].fonts
        if not (is_legend and (is_announced or is_mid_sentence)):
            return
        caption.text, block.role = f"{caption.text} {block.text}", "legend"


def _is_legend_below(block: TextBlock, marker: TextBlock) -> bool:
    return (
        block.role != "caption"
        and 0 < block.box.top - marker.box.bottom < 1.2 * marker.size
        and abs(block.box.left - marker.box.left) < 3
        and abs(block.size - marker.size) < 0.3
        and not block.is_tabular
        and block.word_count > 3 * len(block.lines)
    )
