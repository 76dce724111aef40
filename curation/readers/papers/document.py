"""The document model for papers, and the format-independent rules for headings, licences and labels."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Paragraph:
    text: str
    visuals: list[int] = field(default_factory=list)
    """The indices in `Paper.visuals` of the figures and tables that the paragraph refers to."""


@dataclass
class Section:
    headings: tuple[str, ...]
    """The enclosing sections' headings, then its own. Empty for text under no heading."""
    paragraphs: list[Paragraph] = field(default_factory=list)


def load_no_image() -> None:
    """The default of `Visual.image`. It is a module-level function so that a `Visual` can be pickled."""


@dataclass
class Visual:
    kind: Literal["figure", "table"]
    label: str
    """The printed label, such as `Fig. 2`, or an empty string."""
    caption: str
    cells: str = ""
    """A table's text: a line for each row, with ` | ` between cells, and then its notes."""
    image: Callable[[], bytes | None] = field(default=load_no_image, compare=False, repr=False)
    """Returns a PNG or JPEG of bounded size, or None if there is no image. Raises `RowError` if it is invalid."""


@dataclass
class Paper:
    title: str | None
    sections: list[Section]
    """The abstract and the body, in reading order. Each has a paragraph."""
    visuals: list[Visual]
    doi: str | None = None
    licence: str | None = None
    """A Creative Commons licence as in SPDX (`CC-BY-4.0`, or `CC-BY` if no version is given), or else its URL."""
    article_type: str | None = None
    """The publisher's value, such as `research-article`."""
    missing_files: list[str] = field(default_factory=list)
    """The names of text files that the source includes but that were not found."""


def strip_heading_number(heading: str) -> str:
    return re.sub(r"^(\d+(\.\d+)*\.?|[A-Z](\.\d+)+\.?|[IVX]+\.|[A-Z]\.)\s+", "", heading)


_NOT_BODY = re.compile(
    r"(references?( list| and notes| cited)?|bibliography|(literature|works) cited|acknowledge?ments?"
    r"|acknowledge?ments? and (disclosure of )?funding|author details"
    r"|funding( information| statement)?|(data|code|data and code) availability( statement)?"
    r"|authors?['’]?s? contributions?"
    r"|(declaration of )?(competing( financial)?|conflicts? of) interests?( statement)?"
    r"|peer review( history| reports?| information)?|decision letter|author response|reviewer #\d.*"
    r"|disclosures?( statement)?|pre-publication history|supporting information|additional (files?|information))[.:]?",
    re.IGNORECASE,
)


def is_body(heading: str) -> bool:
    """Return False for references, peer reviews and back matter such as funding."""
    return not _NOT_BODY.fullmatch(strip_heading_number(heading))


class Outline:
    """Builds sections from a sequence of headings and paragraphs."""

    def __init__(self) -> None:
        self.sections: list[Section] = []
        self._headings: dict[int, str] = {}

    def add_heading(self, text: str, level: int) -> None:
        self._headings = {depth: title for depth, title in self._headings.items() if depth < level} | {level: text}

    def add_paragraph(self, text: str, visuals: Iterable[int] = (), continues: bool = False) -> None:
        headings = tuple(filter(None, self._headings.values()))
        if not text or not all(map(is_body, (*headings, text.partition(".")[0]))):  # A run-in heading.
            return
        if not self.sections or self.sections[-1].headings != headings:
            self.sections.append(Section(headings))
        paragraphs = self.sections[-1].paragraphs
        if continues and paragraphs:
            paragraphs[-1].text += f" {text}"
        else:
            paragraphs.append(Paragraph(text, list(dict.fromkeys(visuals))))


def find_doi(text: str) -> str | None:
    return match[0].lower() if (match := re.search(r"\b10\.\d{4,9}/[^\s\"]*\w", text)) else None


def find_licence(text: str) -> str | None:
    """Return the Creative Commons licence that `text` links to or names."""
    text = " ".join(text.lower().split())
    mentions_cc0 = re.search(r"creativecommons\.org/publicdomain/zero|\bcc0\b", text)
    if mentions_cc0 and not re.search(r"licenses/by|attribution", text):
        return "CC0-1.0"
    match = re.search(r"creativecommons\.org/licenses/by[-a-z]*(/\d\.\d)?", text) or re.search(
        r"\bcc[- ]by([- ](nc|nd|sa)\b)*( \d\.\d)?|creative commons (licen[cs]e \()?attribution.{0,60}", text
    )
    if not match:
        return None
    terms = {"NC": r"\bnc\b|non[- ]?commercial", "ND": r"\bnd\b|no[- ]?deriv", "SA": r"\bsa\b|share[- ]?alike"}
    parts = [term for term, pattern in terms.items() if re.search(pattern, match[0])]
    return "-".join(["CC-BY", *parts, *re.findall(r"\b[1-4]\.[05]\b", match[0])[:1]])


_NUMBER = r"(?:[A-Z]\.?)?\d{1,3}(?:\.\d{1,2}(?!\d))?(?!\d)|[IVX]{1,5}\b"
_SERIES = r"(?i:suppl\w*\.?|extended data|appendix) "
_LABEL_NAME = rf"(?P<series>{_SERIES})?(?P<kind>(?i:fig(?:ure)?s?|tables?|tab|schemes?|charts?))\.? ?"
LABEL = rf"{_LABEL_NAME}(?P<number>{_NUMBER})"
"""Matches the label of a figure or table, in a caption or in a sentence."""
_PANELS = r"(?:[A-Za-z](?:[-–,] ?[A-Za-z])*\b)?"
_MENTION = re.compile(
    rf"\b(?P<capitalized>(?=[FT]))?{_LABEL_NAME}(?(capitalized)[-(]?)(?P<number>{_NUMBER})"
    rf"(?P<more>(?:{_PANELS}(?:,? and |, ?| & | ?[-–] ?| to )(?:{_NUMBER}))*)"
)
"""Admits `Fig-1` and `Table (2)`, but not `figure-8 coil` or `periodic table (2)`."""


def iter_mentions(text: str) -> Iterable[tuple[tuple[str, str, str], int]]:
    """Yield the key and offset of each mention. `Figs. 1, 3–5` mentions four figures, and `Fig. 1, 20 cells` one."""
    for match in _MENTION.finditer(text):
        numbers = [match["number"]]
        for connector, number in re.findall(rf"(and|,|&|[-–]|to) ?({_NUMBER})", match["more"]):
            if connector == "," and not match["kind"].lower().endswith("s"):
                break
            if connector in ("-", "–", "to") and number.isdigit() and numbers[-1].isdigit():
                numbers += map(str, range(int(numbers[-1]) + 1, int(number)))
            numbers.append(number)
        for number in numbers:
            series = "s" if number[0] == "S" else (match["series"] or "")[:1].lower()
            yield (series, match["kind"][0].lower(), number.removeprefix("S")), match.start()


def find_mention_offsets(label: str, text: str) -> list[int]:
    """Return the offsets at which `text` mentions `label`: in any form if it is a standard label, else literally."""
    if _MENTION.fullmatch(label):
        label_keys = {key for key, _ in iter_mentions(label)}
        return list(dict.fromkeys(start for key, start in iter_mentions(text) if key in label_keys))
    return [match.start() for match in re.finditer(rf"{re.escape(label)}(?!\d)", text, re.IGNORECASE)]


def link_by_label(sections: Sequence[Section], visuals: Sequence[Visual]) -> None:
    """Link each visual that the markup left unreferenced to the paragraphs that mention its label."""
    paragraphs = [paragraph for section in sections for paragraph in section.paragraphs]
    linked = {index for paragraph in paragraphs for index in paragraph.visuals}
    labels = [(index, visual.label) for index, visual in enumerate(visuals) if index not in linked]
    indices = {name: index for index, label in labels if _MENTION.fullmatch(label) for name, _ in iter_mentions(label)}
    for paragraph in paragraphs if indices else ():
        keys = (name for name, _ in iter_mentions(paragraph.text))
        paragraph.visuals += dict.fromkeys(indices[name] for name in keys if name in indices)
