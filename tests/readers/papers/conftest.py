import pytest

from curation.readers.papers import read_paper
from tests.helpers.synthetic_papers import build_pdf


@pytest.fixture
def read_pages(tmp_path):
    def read_pages(*pages, **options):
        (tmp_path / "paper.pdf").write_bytes(build_pdf(*pages, **options))
        return read_paper(tmp_path / "paper.pdf")

    return read_pages
