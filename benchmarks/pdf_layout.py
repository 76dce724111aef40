"""The PDF reader on a directory of real papers: failures, headings against bookmarks, crops and speed.

A third of the files, chosen by a hash of the file name, is the held-out split. Headings are scored on the
layout analysis alone, without the stage that reads the bookmarks. Speed is that of the whole reader.
Crops are judged by eye from the contact sheets, which outline each crop in red and its caption in blue.
Text that is erased from a crop is covered in light blue.
"""

import argparse
import hashlib
import re
from collections import Counter
from difflib import SequenceMatcher
from functools import cache
from itertools import batched, pairwise
from pathlib import Path

import psutil
import pypdfium2 as pdfium
from PIL import Image, ImageDraw

from curation.errors import RowError
from curation.readers.files import resolve_input_path
from curation.readers.papers import read_paper
from curation.readers.papers.document import LABEL, Paper, is_body, iter_mentions
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.pages import Page
from curation.readers.papers.pdf.parser import Layout, analyze_layout, build_paper
from curation.readers.papers.pdf.regions import Region
from curation.readers.papers.pdf.visuals import get_crop_box

TILE_SIZE = 390, 390
SHEET_COLUMNS, SHEET_ROWS = 4, 3
MIN_BOOKMARKS = 4
PLACEHOLDER = re.compile(r"(section|table|reference)[_ ]\d+", re.IGNORECASE)
NUMBER = re.compile(r"(appendix )?([a-z]|[ivx]+(-[a-z]\d?)?|\d+)(\.\d+)*[.:]?\s+", re.IGNORECASE)


def is_held_out(path: Path) -> bool:
    return int.from_bytes(hashlib.sha256(path.name.encode()).digest()) % 3 == 0


def normalize_title(title: str) -> str:
    match = NUMBER.match(title := title.strip())
    return re.sub(r"[^a-z]", "", title[match.end() if match else 0 :].lower())


def is_scored(title: str) -> bool:
    """Exclude the abstract, back matter and bookmarks of figures and tables, on both sides of the comparison."""
    title = " ".join(title.split())
    return (
        is_body(title)
        and normalize_title(title) not in ("abstract", "")
        and not re.match(LABEL, title.replace("™", " "))
    )


def read_bookmarks(document: pdfium.PdfDocument, paper_title: str) -> list[tuple[int, str]]:
    """Return the level and title of each section bookmark. Skip placeholders, dead links and parts of the abstract.

    Bookmarks with the same title and page count once, because some files list their outline twice.
    """
    bookmarks, titles_by_level = {}, {}
    for bookmark in document.get_toc():
        title = titles_by_level[bookmark.level] = bookmark.get_title().replace("\ufeff", "")
        is_in_abstract = normalize_title(titles_by_level.get(bookmark.level - 1, "")) == "abstract"
        is_paper_title = len(title) > 20 and normalize_title(title)[:40] == normalize_title(paper_title)[:40]
        page_index = destination.get_index() if (destination := bookmark.get_dest()) else None
        is_section = is_scored(title) and not (is_in_abstract or is_paper_title or PLACEHOLDER.fullmatch(title))
        if is_section and page_index is not None:
            bookmarks.setdefault((re.sub(r"[\W_]", "", title.lower()), page_index), (bookmark.level, title))
    return list(bookmarks.values())


def is_section_outline(bookmarks: list[tuple[int, str]], document: pdfium.PdfDocument) -> bool:
    """Whether most `bookmarks` are printed in `document`, unlike file or anchor names (`s1`).

    This does not depend on the reader.
    """
    text = re.sub(r"[^a-z]", "", "".join(page.get_textpage().get_text_range() for page in document).lower())
    printed_count = sum(len(letters := normalize_title(title)) > 2 and letters in text for _, title in bookmarks)
    return len(bookmarks) >= MIN_BOOKMARKS and printed_count >= 0.8 * len(bookmarks)


def compare_headings(paper: Paper, bookmarks: list[tuple[int, str]]) -> dict[str, list[str]]:
    """Match headings to bookmarks one to one. `deeper` headings lie below the deepest level of the bookmarks."""
    depth, titles = len({level for level, _ in bookmarks}), [title for _, title in bookmarks]
    result: dict[str, list[str]] = {"matched": [], "extra": [], "deeper": [], "missed": titles}
    paths = (
        current[:end]
        for previous, current in pairwise([(), *(section.headings for section in paper.sections)])
        for end in range(1, len(current) + 1)
        if current[:end] != previous[:end]
    )
    for path in (path for path in paths if is_scored(path[-1])):
        scores = [SequenceMatcher(None, normalize_title(path[-1]), normalize_title(title)).ratio() for title in titles]
        if max(scores, default=0) >= 0.85:
            result["matched"].append(titles.pop(scores.index(max(scores))))
        else:
            result["deeper" if len(path) > depth else "extra"].append(path[-1])
    return result


def render_tiles(path: Path, layout: Layout) -> list[Image.Image]:
    """Render each crop with its caption and their surroundings. A detached or untrusted crop gets its whole page."""
    document, tiles = pdfium.PdfDocument(path), []

    @cache
    def render_page(page: Page) -> Image.Image:
        (pdf_page := document[page.index]).set_rotation(page.rotation)
        return pdf_page.render(1).to_pil()

    for caption in (block for block in layout.blocks if block.role == "caption"):
        parts = layout.regions.get(caption, [])
        views: list[tuple[Page, Region | None]] = [(part.page, part) for part in parts]
        if all(part.page is not caption.page for part in parts):
            views.insert(0, (caption.page, None))
        for page, region in views:
            drawing = ImageDraw.Draw(image := render_page(page).convert("RGB"))
            if page is caption.page:
                drawing.rectangle(caption.box.pad(1), outline="blue", width=2)
            if region:
                drawing.rectangle(get_crop_box(region).pad(1), outline="red", width=2)
                for mask in region.masks:
                    drawing.rectangle(mask, fill="lightblue")
            if region and region.is_trusted and region.side != "detached":
                image = image.crop(Box.from_boxes([region.box, caption.box]).pad(45))
            image.thumbnail((TILE_SIZE[0] - 6, TILE_SIZE[1] - 14))
            tile = Image.new("RGB", TILE_SIZE, "silver" if parts and all(p.is_trusted for p in parts) else "yellow")
            tile.paste(image, (3, 14))
            title = f"{path.stem[:18]} p{page.index + 1} {caption.text[:12]}"
            ImageDraw.Draw(tile).text((3, 0), title, "black", font_size=13)
            tiles.append(tile)
    return tiles


def write_contact_sheets(tiles: list[Image.Image], output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    width, height = TILE_SIZE
    for sheet_index, sheet_tiles in enumerate(batched(tiles, SHEET_COLUMNS * SHEET_ROWS, strict=False)):
        sheet = Image.new("RGB", (SHEET_COLUMNS * width, SHEET_ROWS * height), "white")
        for index, tile in enumerate(sheet_tiles):
            sheet.paste(tile, (index % SHEET_COLUMNS * width, index // SHEET_COLUMNS * height))
        sheet.save(output_directory / f"{sheet_index:02}.png", compress_level=1)


def find_undetected_labels(paper: Paper) -> list[str]:
    """Return the labels that the text mentions and no visual has. Check these by eye for missed captions."""
    text = " ".join(paragraph.text for section in paper.sections for paragraph in section.paragraphs)
    detected = {name for visual in paper.visuals for name, _ in iter_mentions(visual.label)}
    return sorted({" ".join(name).strip() for name, _ in iter_mentions(text) if name not in detected})


def get_cpu_seconds() -> float:
    """Return the user and system time of this process and of the sandbox process, including its start-up."""
    return sum(sum(process.cpu_times()[:2]) for process in (psutil.Process(), *psutil.Process().children()))


def main(directory: Path, split: str, sheet_directory: Path | None) -> None:
    totals, tiles, cpu_seconds, parse_seconds = Counter[str](), [], 0.0, 0.0
    for path in sorted(directory.glob("*.pdf")):
        if split != "all" and is_held_out(path) != (split == "held-out"):
            continue
        document, start = pdfium.PdfDocument(path), get_cpu_seconds()
        try:
            paper = read_paper(resolve_input_path(str(path)))
            parsed = get_cpu_seconds()
            images = [visual.image() for visual in paper.visuals]
        except RowError as error:
            print(f"{path.name}: {error.reason}")
            totals["failed papers"] += 1
            continue
        cpu_seconds += get_cpu_seconds() - start
        parse_seconds += parsed - start
        totals.update({"papers": 1, "pages": len(document), "figures and tables": len(paper.visuals)})
        totals["rejected crops"] += images.count(None)
        if labels := find_undetected_labels(paper):
            print(path.name, "mentions undetected", labels)
        layout = analyze_layout(data := path.read_bytes())
        if is_section_outline(bookmarks := read_bookmarks(document, paper.title or ""), document):
            comparison = compare_headings(build_paper(data, layout), bookmarks)
            print(path.name, comparison | {"matched": len(comparison["matched"])})
            totals.update({"papers with bookmarks": 1} | {name: len(titles) for name, titles in comparison.items()})
        if sheet_directory:
            tiles += render_tiles(path, layout)
    if sheet_directory:
        write_contact_sheets(tiles, sheet_directory)
    print("\n| Measure | Result |\n|---|---|")
    for name, count in totals.items():
        print(f"| {name} | {count} |")
    for name, error_count in (
        ("precision", totals["extra"] + totals["deeper"]),
        ("precision at the bookmarks' depth", totals["extra"]),
        ("recall", totals["missed"]),
    ):
        print(f"| heading {name} | {totals['matched'] / max(totals['matched'] + error_count, 1):.1%} |")
    print(f"| pages a CPU-second | {totals['pages'] / cpu_seconds:.1f} |")
    print(f"| pages a CPU-second without the images | {totals['pages'] / parse_seconds:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--split", choices=("development", "held-out", "all"), default="development")
    parser.add_argument("--sheets", type=Path, help="Write contact sheets to this directory.")
    arguments = parser.parse_args()
    main(arguments.directory, arguments.split, arguments.sheets)
