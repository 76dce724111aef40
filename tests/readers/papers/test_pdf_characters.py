"""Characters that a PDF stores under other codes."""

import pytest

from curation.readers.papers.pdf.characters import normalize_word
from curation.readers.papers.pdf.parser import read_pdf
from tests.helpers.synthetic_papers import FILLER, build_pdf, draw_lines


def read_line(commands, font):
    """`font` has one special glyph, under the code of `2`. The second page's stream is its `ToUnicode` map."""
    name, glyph, code_point = font
    encoding = f"/Encoding <</Differences [50/{glyph}]>> /ToUnicode 6 0 R"
    definition = f"/special <</Type/Font /Subtype/Type1 /BaseFont/{name} {encoding}>>"
    page = draw_lines(50, 100, FILLER.capitalize(), FILLER, FILLER) + f"BT /text 10 Tf 50 664 Td {commands} ET"
    paper = read_pdf(build_pdf(page, f"1 beginbfchar <32> <{code_point}> endbfchar", extra_fonts=definition))
    return paper.sections[0].paragraphs[-1].text.rpartition(FILLER)[2].strip()


@pytest.mark.parametrize("font_name", ["AdvP586B", "TeX_CM_Maths_Symbols"])
@pytest.mark.parametrize(
    ("glyph", "code_point", "expected"),
    [
        ("endash", "0032", "−"),
        ("endash", "0065", "−"),
        ("period", "003A", "."),
        ("bar", "006A", "|"),
        ("copyright", "00AA", "©"),
        ("slash", "0030", "′"),
        ("slash", "003D", "/"),
    ],
)
def test_symbol_is_identified_by_its_shape(font_name, glyph, code_point, expected):
    commands = "(read 5 ) Tj /special 10 Tf (2) Tj /text 10 Tf ( 13 here) Tj"
    assert read_line(commands, (font_name, glyph, code_point)) == f"read 5 {expected} 13 here"


@pytest.mark.parametrize("code_point", ["E103", "0080", "001B"])
@pytest.mark.parametrize(
    ("stored", "expected"), [("signi2cant", "significant"), ("di2erent", "different"), ("2ere", "There")]
)
def test_unmapped_ligature_completes_a_word(code_point, stored, expected):
    commands = f"(read ) Tj /special 10 Tf ({stored}) Tj /text 10 Tf ( here) Tj"
    assert read_line(commands, ("Times-Roman", "fi", code_point)) == f"read {expected} here"


@pytest.mark.parametrize(("font", "word"), [("text", "ow"), ("special", "low")], ids=["another font", "common word"])
def test_bullet_is_no_ligature(font, word):
    commands = f"(read ) Tj /special 10 Tf (2) Tj /{font} 10 Tf ({word} here) Tj"
    assert read_line(commands, ("Helvetica", "bullet", "F0B7")) == f"read \uf0b7{word} here"


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("Schr¨odinger", "Schrödinger"),
        ("Mu¨ller", "Müller"),
        ("na¨ıve", "naïve"),
        ("Poincar´e", "Poincaré"),
        ("5´end", "5´end"),
    ],
)
def test_separate_accent_joins_its_vowel(stored, expected):
    assert normalize_word(stored) == expected
