import base64
import gzip
import io
import json
import os
import signal
import struct
import tarfile
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from curation.errors import RowError
from curation.readers.papers import sandbox
from curation.readers.papers.image_conversion import convert_images
from curation.readers.papers.reader import PaperReader, PaperSettings
from curation.readers.papers.sandbox import run_in_sandbox
from tests.helpers.synthetic_papers import build_jats, build_pdf, sample_pages

TEXT = "<p>Corals grew.</p>"
HUGE = 12_000, 12_000


def read_row(file, data):
    file.write_bytes(data)
    reader = PaperReader(PaperSettings())
    ((row,),) = (frame.to_dicts() for split in reader.list_splits([str(file)]) for frame in reader.read(split))
    return row


def build_latex(body):
    return rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}".encode()


def build_tar_header(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("a.tex")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.USTAR_FORMAT)


def build_pax_header_bomb():
    return gzip.compress(build_tar_header(1 << 32, tarfile.XHDTYPE)) + gzip.compress(b"a" * (1 << 22)) * 1_024


def build_pdf_bomb():
    """Return a PDF whose page expands to 2 GB. A deflate block can be repeated after a full flush."""
    packer = zlib.compressobj()
    first, again = (packer.compress(b" " * (1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return build_pdf((first + again * 2_000).decode("latin-1"), filter="/Filter/FlateDecode")


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("deep.xml", lambda: build_jats("<sec>" * 100_000 + "</sec>" * 100_000), "nested_too_deep"),
        ("deep.json", lambda: b"[" * 100_000, "nested_too_deep"),
        ("deep.tex", lambda: build_latex("{" * 100_000), "nested_too_deep"),
        ("tags.xml", lambda: build_jats(TEXT + "<a/>" * 1_000_000), "too_large"),
        ("line.xml", lambda: build_jats(f"<p>{'a' * 11_000_000}</p>"), "too_large"),
        ("line.tex", lambda: build_latex("a" * 5_000_000), "too_large"),
        ("text.xml", lambda: build_jats(f"<p>{'a' * 4_000_001}</p>"), "too_large"),
        ("figures.xml", lambda: build_jats(TEXT + "<fig/>" * 501), "too_many_figures"),
        ("pages.pdf", lambda: build_pdf(*[""] * 2_001), "too_many_pages"),
        ("expanding.pdf", build_pdf_bomb, "too_large"),
        ("endless.gz", lambda: gzip.compress(b"a" * (1 << 22)) * 2_000, "too_large"),
        ("member.tar.gz", lambda: gzip.compress(build_tar_header(1 << 32)), "too_large"),
        ("header.tar.gz", build_pax_header_bomb, "too_large"),
        ("header.tar", lambda: build_tar_header(1 << 32, tarfile.XHDTYPE), "broken_archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_paper_over_a_limit_is_a_failed_row(tmp_path, name, data, reason):
    row = read_row(tmp_path / name, data())
    assert (row["status"], row["reason"]) == ("failed", reason)


def encode_image(format, mode="1", size=HUGE, **options):
    file = io.BytesIO()
    Image.new(mode, size).save(file, format, **options)
    return file.getvalue()


def forge_image_size(format, packing):
    """A small image whose header says that it is huge."""
    return encode_image(format, "L", (77, 77)).replace(struct.pack(packing, 77, 77), struct.pack(packing, *HUGE))


IMAGES = {
    "png": lambda: encode_image("PNG", compress_level=1),
    "tiff": lambda: encode_image("TIFF", compression="packbits"),
    "jpeg": lambda: forge_image_size("JPEG", ">HH"),
    "gif": lambda: forge_image_size("GIF", "<HH"),
    "bmp": lambda: forge_image_size("BMP", "<ii"),
    "webp": lambda: forge_image_size("WEBP", "<HH"),
}


@pytest.mark.parametrize("format", IMAGES)
def test_an_oversized_image_does_not_fail_the_paper(tmp_path, format):
    (tmp_path / "a").write_bytes(data := IMAGES[format]())
    row = read_row(tmp_path / "a.xml", build_jats(f'{TEXT}<fig><graphic xlink:href="a"/></fig>'))
    assert (row["status"], row["image_count"], row["bad_images"]) == (None, 0, 1)
    with pytest.raises(RowError, match="broken_image" if format == "webp" else "too_large"):  # libwebp asks first
        run_in_sandbox(convert_images, [data])


def test_an_oversized_image_in_pdf_or_docling_does_not_fail_the_paper(tmp_path):
    pixels = "\x81\x00" * 140_625 + "\x80"
    inline = f"q 200 0 0 100 330 530 cm BI /W 12000 /H 12000 /CS /G /BPC 1 /F /RL ID {pixels} EI Q"
    image = {"uri": f"data:image/gif;base64,{base64.b64encode(IMAGES['gif']()).decode()}"}
    docling = {
        "schema_name": "DoclingDocument",
        "body": {"children": [{"$ref": "#/texts/0"}, {"$ref": "#/pictures/0"}]},
        "texts": [{"label": "text", "text": "Corals grew."}, {"label": "caption", "text": "Figure 1. Corals."}],
        "pictures": [{"label": "picture", "captions": [{"$ref": "#/texts/1"}], "image": image}],
    }
    for name, data in ("a.pdf", build_pdf(sample_pages()[0] + inline)), ("a.json", json.dumps(docling).encode()):
        row = read_row(tmp_path / name, data)
        assert (row["status"], row["image_count"], row["bad_images"]) == (None, 0, 1)


def test_threads_share_one_child_for_each_core():
    core_count = os.process_cpu_count()
    with ThreadPoolExecutor(core_count + 2) as pool:
        assert len(set(pool.map(run_in_sandbox, [os.getpid] * 8 * core_count))) <= core_count


def test_a_crash_or_timeout_fails_one_call(monkeypatch):
    for crash in (os.abort,), (os._exit, 1), (signal.raise_signal, signal.SIGSEGV), (threading.Lock,):
        with pytest.raises(RowError, match="parser_crashed"):
            run_in_sandbox(*crash)
    with pytest.raises(RowError, match="too_large"):
        run_in_sandbox(bytearray, 2 * sandbox.MAX_MEMORY)
    with monkeypatch.context() as patch, pytest.raises(RowError, match="too_slow"):
        patch.setattr(sandbox, "MAX_CPU_SECONDS", 0.01)
        run_in_sandbox(sum, range(10**18))
    assert run_in_sandbox(os.getpid) == run_in_sandbox(os.getpid) != os.getpid()
