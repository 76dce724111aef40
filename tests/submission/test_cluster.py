"""A submitted job, and what a run verifies before any work: its token, and each node's packages, keys and weights.

These tests are in one file so that they share one Ray head.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from aiohttp import web

from curation.engine.executors import node_checks
from curation.errors import UsageError
from curation.models.embedded import preflight
from curation.models.spec import Model
from curation.steps.reports.retrieve import Retrieve, RetrieveSettings
from tests.helpers import jobs
from tests.helpers.mock_s3 import MockS3, build_environment
from tests.helpers.ray_nodes import RAY_ENVIRONMENT, Node, fetch_text
from tests.helpers.scripted_server import ScriptedServer, get_text

SECRET = "secret-of-the-driver"
CUSTOM_FILES = {
    "base/base.yaml": "extends: queries\nsteps: {screen: {prompt: screen.txt}, decontaminate: {files: held-out.jsonl}}",
    "base/screen.txt": "Our own wording.",
    "base/held-out.jsonl": '{"question": "Which synthetic question is kept out of every training set?"}\n',
    "mine.yaml": "extends: base/base.yaml\nsteps: {wordy: {uses: 'code/wordy.py:Wordy', after: length}}",
    "code/tools/__init__.py": "",
    "code/tools/words.py": "PATTERN = r'\\S+'",
    "code/max_words.txt": "12",
    "code/wordy.py": """
import polars as pl
from curation import Prompt, Step
from tools.words import PATTERN

MAX_WORDS = int(Prompt.from_package_file(__file__, "max_words.txt").text)

class Wordy(Step):
    reads = pl.Schema({"query": pl.String})
    writes = pl.Schema({"wordiness": pl.UInt32})

    def measure(self, frame):
        return frame.select(wordiness=pl.col("query").str.count_matches(PATTERN))

    def drop_rules(self):
        return {"wordy": pl.col("wordiness") > MAX_WORDS}
""",
}


class GatedHub(ScriptedServer):
    """Serves the config.json of every model to a client that sends `SECRET`."""

    def list_routes(self):
        async def get_config(request):
            if request.headers.get("Authorization") != f"Bearer {SECRET}":
                return web.Response(status=401, headers={"X-Error-Code": "GatedRepo"})
            return web.Response(text="{}", headers={"X-Repo-Commit": "a" * 40, "ETag": '"etag"'})

        return [web.get("/{owner}/{name}/resolve/{revision}/config.json", get_config)]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Variables that the driver and the node share. They share a Hub cache too, and an empty `vllm` module."""
    directory = tmp_path_factory.mktemp("shared")
    (directory / "vllm.py").touch()
    with GatedHub() as hub:
        yield {
            "HF_ENDPOINT": hub.url.removesuffix("/v1"),
            "HF_HOME": str(directory / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "S2_API_KEY": "",
            "PYTHONPATH": os.pathsep.join([str(directory), str(jobs.ROOT)]),
        }


@pytest.fixture(scope="module")
def bucket():
    with MockS3() as bucket:
        yield bucket


@pytest.fixture(scope="module")
def head(environment, bucket):
    variables = environment | build_environment(bucket.url) | {"MY_KEY": "key-of-the-cluster"}
    with tempfile.TemporaryDirectory() as directory:  # A socket's path must be shorter than `tmp_path`.
        node = Node(Path(directory, "n"), "--num-cpus=1", "--num-gpus=1", env=variables)
        try:
            yield node.wait_until_ready()
        finally:
            node.kill()


@pytest.fixture
def run_rejected_command(head, environment, tmp_path):
    def run_command(command, recipe, variables, **options):
        address = head.address if command == "run" else head.dashboard
        arguments = {"input": jobs.LOG, "out": tmp_path / "out", "ray": address} | options
        variables = os.environ | RAY_ENVIRONMENT | environment | {"HOME": str(tmp_path)} | variables
        process = jobs.run_cli(*jobs.build_command(command, recipe, **arguments)[len(jobs.CLI) :], env=variables)
        assert process.returncode == 2 and "Traceback" not in process.stderr, process.stderr
        logs = [path.read_text(errors="replace") for path in head.directory.glob("session_latest/logs/*.*")]
        assert SECRET not in "".join([process.stdout, process.stderr, fetch_text(f"{head.dashboard}/api/jobs/"), *logs])
        assert not list(tmp_path.glob("out/signals/*"))
        return process.stderr

    return run_command


@pytest.mark.ray
def test_a_submitted_job_includes_custom_files_and_no_key(head, bucket, tmp_path):
    for name, text in CUSTOM_FILES.items():
        (file := tmp_path / "custom" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def run_command(*arguments):
        process = jobs.run_cli(*arguments, "--json", env=os.environ | RAY_ENVIRONMENT | {"MY_KEY": "key-of-the-laptop"})
        return process.returncode, json.loads(process.stdout or "null"), process.stderr

    with ScriptedServer() as server:
        bucket.objects["log.jsonl"] = jobs.LOG.read_bytes()
        model = json.dumps({"model": f"openai:a@{server.url}", "key_env": "MY_KEY"})
        recipe = [tmp_path / "custom/mine.yaml", "--set", f"models.screen={model}"]
        _, local, _ = run_command("run", *recipe, "--input", jobs.LOG, "--out", tmp_path / "out")
        server.requests.clear(), server.headers.clear()
        cluster_options = ["--ray", head.dashboard, "--out", "s3://bucket/store"]
        status, submission, message = run_command(
            "submit", *recipe, *cluster_options, "--input", "s3://bucket/log.jsonl", "--detach"
        )
        assert status == 0, message
        shutil.rmtree(tmp_path / "custom")
        status, summary, progress = run_command("submit", *cluster_options, "--attach", submission["job"])
        assert (status, summary and summary["version"]) == (0, local["version"]), progress
        assert jobs.get_step(summary, "wordy")["dropped"]["wordy"] and "screen" in progress
        assert all("Our own wording" in get_text(body) for body in server.requests)
        assert {headers["Authorization"] for headers in server.headers} == {"Bearer key-of-the-cluster"}
        api_output = fetch_text(f"{head.dashboard}/api/jobs/") + fetch_text(
            f"{head.dashboard}/api/jobs/{submission['job']}/logs"
        )
        assert "key-of-the" not in api_output and "synthetic-secret" not in api_output

        status, _, message = run_command(
            "submit", "queries", "--skip", "screen", *cluster_options, "--input", "s3://bucket/none"
        )
        assert status == 2 and "On the cluster: s3://bucket/none does not exist" in message
        assert submission["job"] in run_command("submit", *cluster_options, "--attach", "mistyped")[2]


@pytest.mark.ray
@pytest.mark.parametrize(("command", "token"), [("run", "wrong"), ("run", ""), ("submit", "wrong")])
def test_a_wrong_or_missing_ray_token_is_refused(run_rejected_command, command, token):
    assert "RAY_AUTH_TOKEN" in run_rejected_command(command, "queries", {"RAY_AUTH_TOKEN": token}, skip="screen")


@pytest.mark.ray
@pytest.mark.parametrize("command", ["run", "submit"])
def test_a_search_key_that_the_nodes_lack_is_refused(run_rejected_command, command, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    # The default variable goes only to the service's host, so the search URL stays on loopback with `key_env`.
    scholar = "{url: 'http://127.0.0.1:9', key_env: S2_API_KEY}"
    steps = f"{{retrieve: {{source: semantic_scholar, scholar: {scholar}}}}}"
    recipe.write_text(f"datasets: {{queries: {{steps: [retrieve]}}}}\nsteps: {steps}")
    assert (
        "S2_API_KEY" in (message := run_rejected_command(command, recipe, {"S2_API_KEY": SECRET}))
        and "ray start" in message
    )


def test_the_default_search_key_is_required_on_nodes_only_if_the_driver_has_it(monkeypatch):
    assert Retrieve.list_key_variables(RetrieveSettings()) == []
    variables = Retrieve.list_key_variables(RetrieveSettings(source="semantic_scholar"))
    monkeypatch.setenv("S2_API_KEY", SECRET)
    check_with_key = node_checks.create_node_check(__file__, [], [], variables)
    check_with_key()
    monkeypatch.delenv("S2_API_KEY")
    node_checks.create_node_check(__file__, [], [], variables)()
    with pytest.raises(UsageError, match="lacks S2_API_KEY"):
        check_with_key()


@pytest.mark.ray
def test_gated_weights_that_a_gpu_node_cannot_download_are_refused(run_rejected_command):
    message = run_rejected_command("run", "queries", {"HF_TOKEN": SECRET}, model="vllm:team/gated")
    assert "cannot read the weights of vllm:team/gated" in message and "HF_TOKEN" in message


def test_a_node_with_a_token_passes_the_weights_check(environment, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_url", lambda *_, **__: f"{environment['HF_ENDPOINT']}/a/b/resolve/main/config.json"
    )
    monkeypatch.setenv("HF_TOKEN", SECRET)
    model = Model(model="vllm:a/b")
    assert preflight._can_download(model) and not preflight._can_download(model, token=False)


def test_a_node_with_another_polars_version_is_refused(monkeypatch):
    check, get_version = node_checks.create_node_check(__file__, [], []), node_checks.version
    monkeypatch.setattr(node_checks, "version", lambda package: "0.1" if package == "polars" else get_version(package))
    with pytest.raises(UsageError, match=r"has polars 0\.1, and the driver has"):
        check()
