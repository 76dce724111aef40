"""The scimdr recipe on synthetic papers, against scripted models."""

import io
import random
import re
import zlib

from PIL import Image

import curation
from tests.helpers.scripted_server import get_schema, get_text
from tests.helpers.synthetic_papers import build_jats

WORDS = ["".join(random.Random(seed).choices("bdfgklmnprstvaeiou", k=7)) for seed in range(3_000)]


def create_image(seed, side=32):
    file = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side * side)).save(file, "PNG")
    return file.getvalue()


def write_paper(directory, number, sections=3, words=12, side=32):
    """Each section has one paragraph. All but the first also have a figure."""
    draw = random.Random(number)
    directory.mkdir(parents=True, exist_ok=True)
    body = ""
    for n in range(sections):
        text = f"We found that {' '.join(draw.choices(WORDS, k=words))} rose by {draw.randrange(99)} percent"
        link = f' (<xref rid="f{n}">Figure {n}</xref>)' * bool(n)
        body += f"<sec><title>Part {n}</title><p>{text}{link}. Nothing else changed at all.</p></sec>"
        if n:
            caption = f"<caption><p>Counts of {draw.choice(WORDS)}.</p></caption>"
            body += f'<fig id="f{n}"><label>Figure {n}</label>{caption}<graphic xlink:href="f{n}"/></fig>'
            (directory / f"f{n}.png").write_bytes(create_image(f"{number} {n}", side))
    paper = build_jats(body).replace(b"Made.Up", b"made.%d" % number).replace(b"A made-up", b"Made-up %d" % number)
    (directory / "paper.xml").write_bytes(paper)
    return directory / "paper.xml"


def write_papers(directory, count, **shape):
    for number in range(count):
        write_paper(directory / f"{number:04}", number, **shape)
    return directory


def extract_tag_content(tag, body):
    return re.search(rf"<{tag}>\n(.*?)\n</{tag}>", get_text(body), re.S)[1]


def has_image(body):
    return any(
        part["type"] == "image_url" for m in body["messages"] if isinstance(m["content"], list) for part in m["content"]
    )


def answer_paper_request(body):
    """Quotes a segment's first sentence, finds it in its figure wholly or partly, and asks for its last words."""
    fields = get_schema(body)["properties"]
    if "claims" in fields:
        sentence = extract_tag_content("text", body).partition(". ")[0]
        return {"claims": [{"quote": sentence, "claim": sentence}]}
    if "observation" in fields:
        verdict = ["shows", "partly"][zlib.crc32(extract_tag_content("claim", body).encode()) % 2]
        return {"observation": "The bars rise.", "verdict": verdict}
    if "steps" in fields:
        question = f"What came of {' '.join(extract_tag_content('claim', body).split()[3:9])}?"
        reply = {"question": question, "answer": "A marked rise", "steps": ["It was measured.", "It went up."]}
        reply |= {"short_answer": "A marked rise", "text_evidence": "It was counted.", "visual_evidence": "Bars rise."}
        return {name: reply[name] for name in fields}
    return {"answer": "It rose"} if "answer" in fields and "enum" not in fields["answer"] else None


def build_paper_arguments(server, input, out, **options):
    specs = [f"{role}=openai:{role}@{server.url}" for role in ("teacher", "vision", "judge")]
    return {"recipe": "scimdr", "input": input, "out": out, "model": specs, "ray": "off", **options}


def run_papers(server, input, out, **options):
    return curation.run(**build_paper_arguments(server, input, out, **options))
