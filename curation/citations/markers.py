"""Finds citation markers in any format, and writes them as `[1][2]` before the full stop."""

import re
import unicodedata
from typing import NamedTuple

from curation.citations.labels import UNKNOWN, Labels, normalize_label
from curation.citations.line_breaks import CODE_BLOCK
from curation.citations.statements import FULL_STOP, SENTENCE_END, VERB

UNKNOWN_MARKER = "[?]"

_LINK = r"\((?=http|\#|www|ref|url)(?:[^()\s]|\([^()\s]*\)){1,2000}+\)"
_TURN = r"turn\d{1,4}[a-z]{1,12}\d{1,4}"
_CANDIDATE = re.compile(
    rf"""(?=[\[(【\ue200:\\<`$]|cite|filecite)  # How the alternatives start. It halves the search time.
    (?:(?P<result>(?:【|\[(?=[\d:]+†))\d{{1,4}}:\d{{1,4}}(?:†[^【】\]\n]{{0,300}}+)?[】\]])
    |(?P<turns>\ue200(?:file)?cite\ue202[^\ue200\ue201\n]{{1,600}}+\ue201|(?:filecite|cite)(?:{_TURN}){{1,50}})
    |:contentReference\[oaicite:(?P<reference>\d{{1,4}})\]\{{index=\d+\}}
    |\[(?:(?P<square>[^\[\]\n]{{1,600}}+)|\[(?P<double>[^\[\]\n]{{1,300}}+)\])\](?:{_LINK})?
    |\((?P<round>[^()\[\]\n]{{1,600}}+)\)
    |【(?P<wide>[^【】\n†]{{1,100}}+)(?:†[^【】\n]*+)?】
    |\\cite[pt]?\{{(?P<latex>[^{{}}\n]{{1,300}}+)\}}
    |<Paper\ (?P<paper>[^<>]*+)>(?:\s*</Paper>)?
    |</?Model\b[^<>]*+>
    |{CODE_BLOCK} | `[^`\n]++`
    |\$\$[^$]++\$\$ | \$(?![\d\s])[^$\n]{{1,200}}+(?<!\s)\$ | \\\(.{{1,200}}?\\\))""",
    re.VERBOSE,
)
_CITE_TAG = re.compile(r"<cite\s+ids?=[\"']?([^<>\"']*+)[\"']?\s*>((?:[^<]|<(?!/?cite\b))*+)(?:</cite>)?")
_ATTRIBUTE = re.compile(r'(?:corpusId|paperTitle)="([^"]*)"')
_QUOTATIONS = [
    re.compile(rf'{opening}(?<![^\s(*].)(?=\S)[^"“”\n]{{1,2000}}+(?<=\S){closing}(?=(?P<cited> ?[\[(]))?')
    for opening, closing in ('""', "“”")
]
_NORMALIZED_MARKER = re.compile(r" ?\[(?:\?|\d{1,3})\]")
_NUMBERED = re.compile(r"\[([1-9]\d{0,2}(?: ?[,;–-] ?\d{1,3})*+)\]")
_ALWAYS_BEFORE_DATA = re.compile(r"(?:\bCI|\bIQR|∈|=):? ?$")
_OFTEN_BEFORE_DATA = re.compile(r"(?:interval|range|values|sizes|searched)(?: of| in| is| was|:)? ?$")
_FULL_STOP = re.compile(FULL_STOP)
_ESCAPED = re.compile(r"\\\[(\^?\d[\d,; –-]{0,100}+)\\\]")
_RANGE_OF_TWO = re.compile(r"\](?<=\d\])[–-]\[(?=\d{1,3}\])")
_SUPERSCRIPT = re.compile(
    r"(?<=[a-z]{4}|[a-z]{3}[.,)])(?<!metre|meter|etres|eters|miles|sigma|.inch|.feet)"
    r"(?:<sup>(?P<tagged>\d[\d, –-]{0,20})</sup>|[¹²³⁴-⁹][⁰¹²³⁴-⁹]?(?:[,˒][¹²³⁴-⁹][⁰¹²³⁴-⁹]?)*)(?![\w⁺⁻])"
)
"""Read only in a report with no other marker, because a superscript may be an exponent or a quoted paper's own."""
_WRAPPERS = {"[": "]", "(": ")", "<sup>": "</sup>", " **": "**", ".**": "**", " *": "*", ".*": "*"}


class NormalizedText(NamedTuple):
    text: str
    cited: set[int]
    invented: int


def strip_markers(text: str) -> str:
    """Remove the markers from normalized `text`."""
    return _NORMALIZED_MARKER.sub("", text)


def escape_markers(text: str) -> str:
    """Put the numeric markers of quoted `text` in parentheses. They are kept, since "[8-15]" may be data."""
    return _NUMBERED.sub(r"(\1)", text) if "[" in text else text


def normalize_markers(text: str, labels: Labels, keep_unknown: bool = False) -> NormalizedText:
    """A citation that names no source is removed, or with `keep_unknown` written as `[?]`."""
    if "<cite" in text:
        text = _CITE_TAG.sub(_expand_cite_tag, text)
    text = _RANGE_OF_TWO.sub("-", _ESCAPED.sub(r"[\1]", text))
    for quotation in _QUOTATIONS:
        text = quotation.sub(_escape_quotation, text)
    prose, runs = _split_at_markers(text, labels)
    if not runs and (bracketed := _SUPERSCRIPT.sub(_convert_superscript, text)) != text:
        prose, runs = _split_at_markers(bracketed, labels)
    unknown = UNKNOWN_MARKER if keep_unknown else ""
    segments, after = [], prose.pop()
    for before, run in zip(reversed(prose), reversed(runs), strict=True):
        if len(run) == 1:
            markers = f"[{run[0]}]" if run[0] else unknown
        else:
            markers = "".join([f"[{number}]" for number in dict.fromkeys(run) if number]) + unknown * run.count(UNKNOWN)
        after, rest = _insert_markers(before, markers, after)
        segments.append(rest)
    numbers = [number for run in runs for number in run]
    text = (after + "".join(reversed(segments))).strip()
    return NormalizedText(text, set(numbers) - {UNKNOWN}, numbers.count(UNKNOWN))


def _split_at_markers(text: str, labels: Labels) -> tuple[list[str], list[list[int]]]:
    """Return the prose segments, and the source numbers of the run of markers between each two."""
    prose: list[str] = []
    runs: list[list[int]] = []
    numbers_by_marker: dict[str, list[int] | None] = {}
    end = 0
    for match in _CANDIDATE.finditer(text):
        if (marker := match[0]) not in numbers_by_marker:
            numbers_by_marker[marker] = _read_marker(match, labels)
        if (numbers := numbers_by_marker[marker]) is None or (len(numbers) > 1 and _is_data(match, numbers)):
            continue
        gap = text[end : match.start()]
        end = match.end()
        if runs and not gap.strip(" ,;"):
            runs[-1] += numbers
        else:
            prose.append(gap)
            runs.append(numbers.copy())
    return [*prose, text[end:]], runs


def _read_marker(match: re.Match[str], labels: Labels) -> list[int] | None:
    match match.lastgroup:
        case None:  # A <Model> tag is removed; code and formulas are kept.
            return [] if match[0].startswith("<") else None
        case "result":  # 【message:index†file name】
            result_id, _, name = match[0][1:-1].partition("†")
            return [labels.read_search_result(result_id, int(result_id.partition(":")[2]), name)]
        case "turns":
            result_ids = re.findall(_TURN, match[0])
            return [labels.read_search_result(turn, int(re.split("[a-z]", turn)[-1])) for turn in result_ids]
        case "reference":
            return [labels.read_search_result(f"oaicite:{match['reference']}", int(match["reference"]))]
        case "paper":
            keys = map(normalize_label, _ATTRIBUTE.findall(match["paper"]))
            return [next((labels[key] for key in keys if key in labels), UNKNOWN)]
        case kind:
            return labels.read(match[kind].strip(), square=kind != "round")


def _is_data(match: re.Match[str], numbers: list[int]) -> bool:
    """Return whether `match` is data, as in "[0, 1]", "95% CI [2, 5]", "median 12 [8-15]" or "sizes [8, 64]"."""
    before = match.string[max(0, match.start() - 16) : match.start()]
    if _ALWAYS_BEFORE_DATA.search(before):
        return True
    if numbers[0] == UNKNOWN and match[0].startswith(("[0,", "[0-", "[0–")):
        return True
    is_interval = before.rstrip("% ")[-1:].isdigit() and "," not in match[0]
    return UNKNOWN in numbers and (is_interval or bool(_OFTEN_BEFORE_DATA.search(before)))


def _convert_superscript(match: re.Match[str]) -> str:
    return f"[{match['tagged'] or unicodedata.normalize('NFKC', match[0]).replace('˒', ',')}]"


def _expand_cite_tag(tag: re.Match[str]) -> str:
    """Replace a `<cite>` tag with markers after each sentence that it wraps."""
    markers = "".join(f'<Paper corpusId="{source_id}">' for source_id in tag[1].split(","))
    claim = tag[2].rstrip()
    return SENTENCE_END.sub(lambda end: end[0] + markers, claim) + markers + tag[2][len(claim) :]


def _escape_quotation(quotation: re.Match[str]) -> str:
    """Escape the quoted paper's markers. Final markers are kept if no citation follows the quotation."""
    text = quotation[0]
    body = text if quotation["cited"] else text.rstrip('"”.[]0123456789?, ')
    return escape_markers(body) + text[len(body) :]


def _insert_markers(before: str, markers: str, after: str) -> tuple[str, str]:
    """Put `markers` between `before` and `after`. Return the text that precedes the markers, and the rest."""
    text = before.rstrip(" \t")
    if (last := text[-1:]) in "([>*\n":
        for opening, closing in _WRAPPERS.items():
            if text.endswith(opening) and after.startswith(closing):
                before, after = text.removesuffix(opening.lstrip(". ")), after.removeprefix(closing)
                text = before.rstrip(" \t")
        if (last := text[-1:]) in "([\n":
            return before, markers + after if markers else after.lstrip(" ")
    if after[:1] != ".":
        if after[:2] in (" .", " ,") and not after[2:3].isalnum():
            after = after[1:]
        elif after[:1].isalnum():
            after = f" {after}"
    if not markers:
        return text, after.removeprefix(".") if last == "." else after
    ends_sentence = last in ".!?" and text[-2:-1] not in ".!?]" and _FULL_STOP.match(text, len(text) - 1)
    if ends_sentence and not (text != before and re.match(VERB, after)):
        return text[:-1].rstrip(" "), f" {markers}{last}{after.removeprefix('.')}"
    return text, f" {markers}{after}"
