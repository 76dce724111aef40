import hashlib
import json
import shutil

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

import curation
from curation.publishing.card import escape_markdown
from curation.store.layout import Store
from curation.store.paths import resolve_path
from tests.helpers import jobs, paper_jobs
from tests.helpers.releases import invoke_cli, kill_after, read_all_text, read_stored_rows
from tests.helpers.scripted_server import ScriptedServer, get_text

EMAIL, KEY = "jane.roe@example.org", "sk-" + "Ab3dEf6hIj9kLm2nOp5qRs8t"


def load_croissant(directory):
    import mlcroissant

    dataset = mlcroissant.Dataset(directory / "croissant.json")
    assert not dataset.metadata.issues.errors
    return dataset


def test_copy_loads_through_its_card_and_croissant_metadata(store, tmp_path, load):
    curation.publish("latest", tmp_path / "to", license="odc-by", out=store)
    for name in ("queries", "sft", "dpo"):
        assert load(tmp_path / "to", name)["train"].to_list() == read_stored_rows(store, name)
    assert load(tmp_path / "to")["train"].to_list() == read_stored_rows(store, "sft")
    records = load_croissant(tmp_path / "to").records("queries-train")
    assert [item["queries-train/query"].decode() for item in records] == [
        row["query"] for row in read_stored_rows(store, "queries")
    ]
    card = (tmp_path / "to/README.md").read_text()
    assert all(part in card for part in ("license: odc-by", "| queries | privacy | 21 | personal_info 2 |", "judge-b"))


def test_published_recipe_reproduces_the_version(store, server, tmp_path):
    result = curation.publish("latest", tmp_path / "to", out=store)
    arguments = jobs.build_arguments(server, store) | {"recipe": tmp_path / "to/recipe.yaml", "set": {}}
    assert curation.run(**arguments)["version"] == result["version"]


def test_copy_has_no_user_data_secrets_or_paths(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    planted = [
        {"user_id": "planted-user", "query": f"Do corals bleach in warm water? Write to {EMAIL}"},
        {"user_id": EMAIL, "query": f"Why does sleep loss affect memory with the key {KEY}"},
        {"user_id": "planted-user", "query": "Why do corals recover after bleaching?"},
    ]
    log = jobs.write_rows(tmp_path / "logs/log.jsonl", planted)
    model = {"model": f"openai:/srv/private/screen@{server.url}", "key_env": "MY_KEY"}
    arguments = jobs.build_arguments(server, tmp_path / "store", [log, jobs.LOG], set={"models.screen": [model]})
    curation.run(**arguments | {"model": [item for item in arguments["model"] if "screen=" not in item]})
    curation.publish("latest", tmp_path / "to", out=tmp_path / "store")
    assert not [item for item in (EMAIL, KEY, "planted-user", "user-01") if item in read_all_text(tmp_path / "store")]
    private = (EMAIL, KEY, "planted-user", "user_key", Store(tmp_path / "store").secret, server.url, "MY_KEY", "/srv")
    published = read_all_text(tmp_path / "to")
    assert "corals recover" in published and not [item for item in (*private, str(tmp_path)) if item in published]


def run_reports(directory, *changes, name="rows.jsonl"):
    plain = {"query": "Why do seas rise?", "report": "Seas rise as ice melts [1].", "sources": ["Ice melts."]}
    rows = jobs.write_rows(directory / name, [plain | change for change in changes])
    curation.run("filter-reports", rows, skip="privacy", out=directory / "store")
    return [row["id"] for row in read_stored_rows(directory / "store", "sft")]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"query": f"Why do seas rise? I am {EMAIL}"}, "email in messages, query"),
        ({"query": f"Ask {EMAIL} why", "sources": [f"Ice melts, says {EMAIL}"]}, "email in query, sources"),
        ({"report": f"Seas rise as ice melts, {EMAIL} [1]."}, "email in messages"),
        ({"report": f"Seas rise as ice melts [1]. Use {KEY} [1]."}, "api_key in messages"),
        ({"sources": [{"title": f"The key {KEY}", "text": "Ice melts."}]}, "api_key in messages, sources"),
    ],
)
def test_personal_data_in_user_text_or_any_secret_is_refused(tmp_path, change, expected):
    _, bad = run_reports(tmp_path, {}, change)
    for dry_run in (True, False):
        with pytest.raises(curation.UsageError, match=f"1 in all.*\n  sft {bad}: {expected}\n") as error:
            curation.publish("latest", tmp_path / "to", dry_run=dry_run, out=tmp_path / "store")
    assert EMAIL not in str(error.value) and KEY not in str(error.value) and not (tmp_path / "to").exists()
    assert curation.publish("latest", tmp_path / "to", allow=bad, out=tmp_path / "store")["published"]


def test_input_ids_are_omitted_and_the_manifest_lists_published_files(tmp_path):
    ids = [EMAIL, KEY, "+44 20 7946 0958", "planted-user/3"]
    run_reports(tmp_path, *({"id": item, "query": f"Why do seas rise {n} mm?"} for n, item in enumerate(ids)))
    curation.publish("latest", tmp_path / "to", out=tmp_path / "store")
    curation.export("latest", tmp_path / "train", out=tmp_path / "store")
    assert not [item for item in ids if item in read_all_text(tmp_path / "to") + read_all_text(tmp_path / "train")]
    (file,) = json.loads((tmp_path / "to/manifest.json").read_text())["datasets"]["sft"]["files"]
    assert file["rows"] == len(ids)
    assert file["sha256"] == hashlib.sha256((tmp_path / "to" / file["path"]).read_bytes()).hexdigest()


def test_a_file_name_is_masked(tmp_path):
    run_reports(tmp_path, {}, name=f"{EMAIL} 1.jsonl")
    curation.publish("latest", tmp_path / "to", out=tmp_path / "store")
    assert EMAIL not in read_all_text(tmp_path / "to")


@pytest.mark.parametrize(
    ("ending", "changes", "refused"),
    [
        (f"Mail {EMAIL}, password: hunter22", {"privacy.action": "mask"}, None),
        (f"Mail {EMAIL}", {"privacy.allow": [EMAIL]}, None),
        (f"Mail {EMAIL}", {"privacy.ignore": ["email"]}, None),
        (f"Mail {EMAIL}", {"privacy.enabled": False}, "email in query"),
        (f"Use {KEY}", {"privacy.ignore": ["api_key"]}, "api_key in query"),
        ("", {"description": f"Made with\n{KEY}"}, "manifest recipe: api_key"),
    ],
)
def test_privacy_settings_apply_except_to_secrets(tmp_path, ending, changes, refused):
    log = jobs.write_rows(tmp_path / "log.jsonl", [{"query": f"Why do the seas rise when ice melts? {ending}"}])
    curation.run("queries", log, out=tmp_path / "store", skip=["screen", "dedup"], set=changes)
    if refused:
        with pytest.raises(curation.UsageError, match=refused):
            curation.publish("latest", tmp_path / "to", out=tmp_path / "store")
    else:
        assert curation.publish("latest", tmp_path / "to", out=tmp_path / "store")["files"][0]["rows"] == 1


@pytest.mark.parametrize("command", [curation.publish, curation.export])
def test_damaged_version_is_refused(store, tmp_path, command):
    (file,) = store.glob("versions/*/dpo/*")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(curation.UsageError, match=r"damaged: dpo/.*has changed"):
        command("latest", tmp_path / "to", out=store)
    assert not (tmp_path / "to").exists()


def test_interrupted_publish_leaves_one_complete_version(shards, tmp_path):
    out, target = shutil.copytree(shards, tmp_path / "store"), tmp_path / "to"
    old, new = (
        [file["path"] for file in curation.publish(tag, target, out=out)["files"][:-4]] for tag in ("old", "small")
    )
    other_files = {
        jobs.write_rows(target / path, ["mine"]) for path in ("notes.txt", "queries/00009-0123456789ab.parquet")
    }
    listed_paths = []
    for changes in (5, 11, 12, 30):
        result = curation.publish("old", target, out=out)
        assert set(target.rglob("[!.]*.*")) == other_files | {target / file["path"] for file in result["files"]}
        with kill_after(changes):
            curation.publish("small", target, out=out)
        listed_paths.append(
            next(yaml.safe_load_all((target / "README.md").read_text()))["configs"][0]["data_files"][0]["path"]
        )
        assert listed_paths[-1] in (old, new) and all((target / path).exists() for path in listed_paths[-1])
    assert (listed_paths[0], listed_paths[-1]) == (old, new) and not any((target / path).exists() for path in old)


def test_questions_are_published_expanded_and_as_stored(papers, tmp_path, load, monkeypatch):
    monkeypatch.setattr("curation.api.publish._EXPANDED_BYTES", 1)
    result = curation.publish("latest", tmp_path / "to", out=papers)
    assert sum(file["path"].startswith("qa_expanded/") for file in result["files"]) == 6
    rows = load(tmp_path / "to")
    assert sum(rows.num_rows.values()) == len(read_stored_rows(papers, "qa")) and set(rows) == {"train", "test"}
    assert isinstance(rows["train"][0]["images"][0], Image.Image)
    assert load(tmp_path / "to", "qa_compact")["train"].to_list() == read_stored_rows(papers, "qa")
    assert load(tmp_path / "to", "papers")["train"].to_list() == read_stored_rows(papers, "papers")
    assert load_croissant(tmp_path / "to").metadata.name == "scimdr"


def test_papers_without_questions_are_published(tmp_path, load):
    with ScriptedServer(
        lambda body: None if "Made-up 1" in get_text(body) else paper_jobs.answer_paper_request(body)
    ) as server:
        paper_jobs.run_papers(server, paper_jobs.write_papers(tmp_path / "input", 2), tmp_path / "store")
    curation.forget(row=read_stored_rows(tmp_path / "store", "papers")[0]["id"], out=tmp_path / "store")
    curation.publish("latest", tmp_path / "to", out=tmp_path / "store")
    assert not read_stored_rows(tmp_path / "store", "qa")
    assert load(tmp_path / "to")["train"]["title"][:] == ["Made-up 1 study"]


def test_empty_dataset_is_omitted_from_the_card(server, tmp_path, load):
    curation.run(**jobs.build_arguments(server, tmp_path / "store", set={"split.dpo_share": 1}, limit=3))
    curation.publish("latest", tmp_path / "to", out=tmp_path / "store")
    assert "chosen" in load(tmp_path / "to")["train"].column_names
    assert "config_name: sft" not in (tmp_path / "to/README.md").read_text()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>&|#!~-+=.:/@$ \na1", "```", "http", "www", "<b>", "&amp;", "---"])).map(
        "".join
    )
)
@example("1. first")
def test_card_text_is_escaped(text):
    line = " ".join(text.split())
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(escape_markdown(text))
    assert [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"] * bool(line)
    assert not line or [(item.type, item.content) for item in tokens[1].children] == [("text", line)]


def test_publish_and_forget_work_on_s3(shards, tmp_path, monkeypatch, load):
    from tests.helpers.mock_s3 import MockS3, build_environment

    with MockS3() as bucket:
        for name, value in build_environment(bucket.url).items():
            monkeypatch.setenv(name, value)
        curation.run("queries", shards.parent / "small moss", out="s3://bucket/store", skip=["screen", "dedup"])
        curation.publish("latest", "s3://bucket/to", out="s3://bucket/store")
        assert curation.forget("user-0", out="s3://bucket/store")["copies"][0]["target"] == "s3://bucket/to"
        curation.publish("latest", "s3://bucket/to", out="s3://bucket/store")
    for key, data in bucket.objects.items():
        (resolve_path(tmp_path) / key).write(data)
    assert load(tmp_path / "to")["train"]["query"] == [f"Why does small moss grow on day {n}1?" for n in range(3)]
    assert "day 00" not in read_all_text(tmp_path / "to") + read_all_text(tmp_path / "store")


def test_publish_command_needs_no_confirmation(store, tmp_path):
    assert "would go to" in invoke_cli("publish", "latest", tmp_path / "to", "--out", store, "--dry-run").stdout
    assert json.loads(invoke_cli("publish", "latest", tmp_path / "to", "--out", store, "--json").stdout)["published"]


def test_personal_data_in_generated_text_is_reported(tmp_path):
    def answer_request(body):
        response = jobs.answer_request(body)
        return response.replace("finding", f"finding by {EMAIL}") if isinstance(response, str) else response

    with ScriptedServer(answer_request) as server:
        curation.run(**jobs.build_arguments(server, tmp_path / "store", limit=3))
    findings = curation.publish("latest", tmp_path / "to", out=tmp_path / "store")["personal_data_in_other_text"]
    assert findings["kinds"] == {"email": findings["count"]} and findings["count"]
