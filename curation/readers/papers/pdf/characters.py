"""Restores characters that a PDF's text layer stores under raw codes, or in parts."""

import re
import unicodedata
from collections.abc import Callable

_TEX_ENCODINGS = {
    "CMMI": {"\x0f": "ε", "`": "ℓ"},
    "CMSY": {"0": "′", "'": "≃", "\x1c": "≪", "\x1d": "≫"},
    "CMEX": dict(zip("PXQYRZ", "∑∑∏∏∫∫", strict=True)),
    "Type": dict(zip("\x0b\x0c\x0e\x1b\x1c\x1e", "ﬀﬁﬃﬀﬁﬃ", strict=True)),
}
"""By the first four characters of the font name: glyphs of TeX's fonts for which PDFium returns the raw code."""
_TEX_CODE = re.compile(f"[{''.join(code for encoding in _TEX_ENCODINGS.values() for code in encoding)}]")
_LIGATURES = {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"}
_LIGATURES |= {chr(0xF0000 + index): letters for index, letters in enumerate(("ft", "ti", "tt", "Th"))}
"""Those that Unicode lacks have private-use codes until `normalize_word` expands them."""
_PRIVATE_USE_DIGITS = {start + digit: str(digit) for start in (0xF638, 0xF643, 0xF730) for digit in range(10)}
"""Adobe's codes for the proportional and old-style variants. The proportional 0 and 1 are out of sequence."""
_CHARACTER_TABLE = str.maketrans(_LIGATURES) | _PRIVATE_USE_DIGITS | {0xF639: "0", 0xF6DC: "1"}
_UNMAPPED_CODE = re.compile(r"[\x00\x01\x03-\x08\x0b\x0c\x0e-\x1f\x80-\x9f\ue000-\uf8ff](?=[a-z]{2})")
_MAX_WORD_PART = 20
_SPACING_ACCENT = re.compile(r"(?<!\d)([´¨])([aeiıouy])|([aeiıouy])([´¨])(?![aeiıouy])", re.IGNORECASE)
_COMBINING_ACCENTS = {"´": "\u0301", "¨": "\u0308"}


def decode_raw_codes(text: str, get_font: Callable[[int], str]) -> str:
    """Replace TeX's symbols and unmapped ligatures, one character for one. `get_font` takes an index of `text`."""

    def decode_ligature(code: re.Match[str]) -> str:
        """Return the ligature that completes the most frequent English word, if it is rarer without one."""
        index = code.start()
        if get_font(index) != get_font(index + 1):  # a bullet or a symbol
            return code[0]
        from wordfreq import word_frequency

        head = re.split("[^A-Za-z]", text[max(index - _MAX_WORD_PART, 0) : index])[-1]
        tail = re.split("[^a-z]", text[index + 1 : index + _MAX_WORD_PART])[0]
        frequency, ligature = max(
            (word_frequency(head + letters + tail, "en"), ligature) for ligature, letters in _LIGATURES.items()
        )
        return ligature if frequency > word_frequency(head + tail, "en") else code[0]

    text = _TEX_CODE.sub(lambda code: _TEX_ENCODINGS.get(get_font(code.start())[:4], {}).get(code[0], code[0]), text)
    return _UNMAPPED_CODE.sub(decode_ligature, text)


def normalize_word(word: str) -> str:
    """Join surrogate pairs, expand ligatures, and compose an accent that is drawn separately with its vowel."""
    word = word.encode("utf-16", "surrogatepass").decode("utf-16", "replace").translate(_CHARACTER_TABLE)
    return _SPACING_ACCENT.sub(_compose_accent, word)


def _compose_accent(match: re.Match[str]) -> str:
    vowel, accent = match[2] or match[3], match[1] or match[4]
    return unicodedata.normalize("NFC", vowel.replace("ı", "i") + _COMBINING_ACCENTS[accent])
