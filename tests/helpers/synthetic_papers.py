"""Synthetic papers in JATS and PDF."""

FONTS = {"text": "Times-Roman", "bold": "Times-Bold"}


def build_jats(body, front="", back="", prologue=""):
    return f"""{prologue}<article xmlns:xlink="http://www.w3.org/1999/xlink" article-type="research-article">
    <front><article-meta><article-id pub-id-type="doi">10.5555/Made.Up</article-id>
    <title-group><article-title>A made-up <italic>study</italic></article-title></title-group>{front}
    </article-meta></front><body>{body}</body>{back}</article>""".encode()


def draw_lines(left, top, *texts, size=10, font="text"):
    """Drawing commands for lines of text, placed from the top left corner of a page of 600 by 800 points."""
    escaped = (text.replace("(", r"\(").replace(")", r"\)") for text in texts)
    return "".join(
        f"BT /{font} {size} Tf {left} {800 - top - 1.2 * size * row} Td ({text}) Tj ET\n"
        for row, text in enumerate(escaped)
    )


def draw_rectangle(left, top, width, height, colour="1 0 0"):
    return f"q {colour} rg {left} {800 - top - height} {width} {height} re f Q\n"


def build_pdf(*pages, trailer="", size="600 800", filter="", extra_fonts="", bookmarks=(), title=""):
    """A PDF whose pages hold those drawing commands, encoded as `filter` says.

    Each of `bookmarks` is a title, as a PDF string with its delimiters, and a page index. `title` is a PDF string.
    """
    fonts = "".join(f"/{key} <</Type/Font /Subtype/Type1 /BaseFont/{name}>>" for key, name in FONTS.items())
    kids = " ".join(f"{3 + 2 * number} 0 R" for number in range(len(pages)))
    outline = f" /Outlines <</First {3 + 2 * len(pages)} 0 R>>" if bookmarks else ""
    objects = [f"<</Type/Catalog /Pages 2 0 R{outline}>>", f"<</Type/Pages /Kids [{kids}] /Count {len(pages)}>>"]
    for page in pages:
        objects += [
            f"<</Type/Page /Parent 2 0 R /MediaBox [0 0 {size}] /Contents {len(objects) + 2} 0 R "
            f"/Resources <</Font <<{fonts}{extra_fonts}>> >> >>",
            f"<</Length {len(page)}{filter}>>\nstream\n{page}\nendstream",
        ]
    for title, page_index in bookmarks:
        objects.append(f"<</Title {title} /Dest [{3 + 2 * page_index} 0 R /Fit] /Next {len(objects) + 2} 0 R>>")
    if title:
        objects.append(f"<</Title {title}>>")
        trailer += f"/Info {len(objects)} 0 R"
    text, offsets = "%PDF-1.4\n", ""
    for number, content in enumerate(objects, 1):
        offsets += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{content}\nendobj\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n{offsets}"
    end = f"trailer <</Size {len(objects) + 1} /Root 1 0 R {trailer}>>\nstartxref\n{len(text)}\n%%EOF"
    return f"{text}{table}{end}".encode("latin-1")


FILLER = "the water over the reef stayed warm for many weeks and"


def sample_pages():
    """Two pages of two columns, with running heads, a figure, a table, a footnote and references."""
    head = draw_lines(50, 30, "Journal of Made-up Results, doi:10.5555/reef.1", size=8)
    first = [
        head,
        draw_lines(50, 110, "Heat and the made-up reef", size=18, font="bold"),
        draw_lines(50, 135, "A. Author and B. Author"),
        draw_lines(50, 170, "Abstract", size=12, font="bold"),
        draw_lines(50, 186, "We warmed a reef and watched what the corals on it did", "in the weeks that followed."),
        draw_lines(50, 230, "1 Introduction", size=12, font="bold"),
        draw_lines(
            50,
            246,
            f"Last year {FILLER}"[:58],
            *[FILLER] * 4,
            "so the colonies lost their colour, as Figs. 1 and 2 show.",
        ),
        draw_lines(62, 318, "Nobody has yet measured how quickly the sym-"),
        draw_lines(50, 330, "biotic algae return to the tissue once the water has cooled", FILLER),
        draw_lines(50, 690, "1 This footnote is licensed under CC BY-NC 4.0 terms.", size=8.5),
        draw_rectangle(330, 170, 200, 100),
        draw_lines(380, 285, "Weeks of heat", size=9),
        draw_lines(320, 305, "Figure 1: Colour over time. Each point is the mean of", "ten colonies.", size=9),
        draw_lines(320, 345, FILLER, "the storms that usually end the summer never came."),
        draw_lines(300, 770, "1"),
    ]
    second = [
        head,
        draw_lines(50, 110, "2 Results", size=12, font="bold"),
        draw_lines(50, 130, "2.1 Recovery", font="bold"),
        draw_lines(50, 146, FILLER.capitalize(), FILLER, "most colonies recovered within a month of it (Table 1)."),
        draw_lines(50, 200, "Table 1. Recovery by site.", size=9),
        *(draw_lines(50, 220 + 12 * row, a) + draw_lines(180, 220 + 12 * row, b) for row, (a, b) in enumerate(TABLE)),
        draw_lines(50, 290, "References", size=12, font="bold"),
        draw_lines(50, 306, "Doe J (2020) Reefs of the world and how they came to be", "there. A Journal 1, 2."),
        draw_lines(300, 770, "2"),
    ]
    return "".join(first), "".join(second)


TABLE = [("Site", "Days"), ("North", "21"), ("South", "34")]


def sample_pdf():
    return build_pdf(*sample_pages())
