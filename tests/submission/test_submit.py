import os
import socket
import subprocess
from pathlib import Path

import pytest

import curation
from curation.engine.executors.node_checks import create_node_check
from curation.submission import entry_point
from tests.helpers import jobs
from tests.helpers.ray_nodes import RAY_ENVIRONMENT


def test_a_cluster_with_another_release_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path(entry_point.CONFIG_FILE).write_text('{"release": "0.0.0"}')
    assert entry_point.main() == 2 and "You have release 0.0.0" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["run", "submit"])
def test_an_address_without_a_server_is_refused(tmp_path, command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        command_line = jobs.build_command(command, "queries", input=jobs.LOG, skip="screen", out=tmp_path, ray=address)
        process = subprocess.run(command_line, capture_output=True, text=True, env=os.environ | RAY_ENVIRONMENT)
    assert process.returncode == 2 and address in process.stderr and "Traceback" not in process.stderr


def test_submit_needs_a_dashboard_and_one_job():
    with pytest.raises(curation.UsageError, match="either a recipe"):
        curation.submit("queries", attach="job")
    with pytest.raises(curation.UsageError, match="HOST:8265"):
        curation.submit("queries", ray="local")


@pytest.mark.parametrize("deleted_path", ["store/scratch/run.alive", "corpus/a.txt", "logs/day.jsonl"])
def test_a_node_must_see_the_store_the_corpus_and_the_input(tmp_path, deleted_path):
    heartbeat, _, log = (
        jobs.write_rows(tmp_path / name, [{}]) for name in ("store/scratch/run.alive", "corpus/a.txt", "logs/day.jsonl")
    )
    check = create_node_check(str(heartbeat), [f"{tmp_path}/corpus/*.txt"], [str(log), "s3://bucket/unchecked"])
    check()
    (tmp_path / deleted_path).unlink()
    with pytest.raises(curation.UsageError, match=f"cannot see .*{tmp_path / deleted_path.partition('/')[0]}"):
        check()
