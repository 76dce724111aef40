"""Fails when a private interface that `curation.ray_internals` uses has moved."""

import re

import psutil
import pytest
import ray

from curation import ray_internals
from curation.engine.executors.session import open_executor
from curation.models.ray_nodes import is_node_alive
from tests.helpers.jobs import ROOT


def test_only_one_module_uses_rays_private_interfaces():
    pattern = re.compile(r"\bray\.(_|core\b)|from ray[\w.]*\._|_do_request")
    assert [path.name for path in (ROOT / "curation").rglob("*.py") if pattern.search(path.read_text())] == [
        "ray_internals.py"
    ]


def test_the_job_client_applies_the_timeouts(monkeypatch):
    def send_request(*_, timeout, **__):
        raise LookupError(timeout)

    monkeypatch.setattr("requests.request", send_request)
    monkeypatch.setattr("ray.dashboard.modules.dashboard_sdk.get_auth_headers_if_auth_enabled", lambda headers: {})
    with pytest.raises(LookupError, match=r"\(1, 2\)"):
        ray_internals.create_job_client("http://127.0.0.1:1", lambda endpoint: (1, 2))


@pytest.mark.ray
def test_a_local_cluster_starts_no_api_server_agent_or_monitor_and_stays_on_loopback(monkeypatch):
    monkeypatch.setattr("ray._private.services.start_api_server", lambda *_, **__: pytest.fail("API server started"))
    with open_executor("local", 1) as executor:
        assert executor.run([int]) == [0]
        processes = [process for process in psutil.Process().children(recursive=True) if process.status() != "zombie"]
        commands = [" ".join(process.cmdline()[:3]) for process in processes]
        assert not [command for command in commands if re.search(r"dashboard|agent|monitor\.py", command)]
        hosts = {connection.laddr.ip for process in processes for connection in process.net_connections()}
        assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
        address = ray.get_runtime_context().gcs_address
        assert ray_internals.is_head_reachable(ray_internals.resolve_address(address), 30)
        assert ray_internals.is_cluster_owner()
        assert ray_internals.get_autoscaler_status().infeasible_bundles == []
        assert is_node_alive(ray.get_runtime_context().get_node_id())
        assert not is_node_alive(ray.NodeID.from_random().hex())
