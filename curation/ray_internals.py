"""Every use of Ray's private interfaces. Its minor version is pinned, and `tests/submission` checks each use."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray._private import grpc_utils, ray_constants, services, utils
from ray._private.node import Node
from ray._private.worker import global_worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

SETUP_HOOK_VARIABLE = ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR
"""Names a function that a job's supervisor calls. The public `worker_process_setup_hook` runs only in the driver."""

# The raylet waits 2 s for its agents, which serve only metrics and runtime environments. It requires agent commands,
# so it gets `cat`, which exits with the raylet.
_NO_AGENT_FLAGS = [
    *("--dashboard_agent_command=cat", "--runtime_env_agent_command=cat", "--runtime_env_agent_port=1"),
    *("--metrics-agent-port=-1", "--metrics_export_port=-1", "--dashboard_agent_listen_port=-1"),
]
_MANUAL_NODE_TYPE = re.compile("node_[0-9a-f]{56}")
"""The node type that Ray reports for each node of a manually started cluster."""


@contextmanager
def _override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def configure_session(is_local: bool) -> Iterator[None]:
    """Apply the settings that Ray reads only on import, and clear its cached token on exit."""
    with ExitStack() as stack:
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(_override_attribute(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if is_local:  # Listen on loopback only.
            stack.enter_context(_override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        yield


@contextmanager
def omit_helper_processes(starts_autoscaler: bool = False) -> Iterator[None]:
    """Start nodes without the API server, the agents and the monitors, which a job on one machine does not use."""
    with (
        # The API server probes cloud metadata addresses, even with the dashboard and usage statistics disabled.
        _override_attribute(Node, "start_api_server", lambda *_, **__: None),
        # Each monitor costs a CPU-second of imports. The log monitor only forwards workers' output to the driver.
        _override_attribute(Node, "start_log_monitor", lambda _: None),
        _override_attribute(Node, "start_monitor", Node.start_monitor if starts_autoscaler else lambda _: None),
        # Only the agents need the result, and computing it imports 0.4 s of modules.
        _override_attribute(utils, "get_dashboard_dependency_error", ImportError),
        _override_attribute(services, "start_ray_process", partial(_start_without_agents, services.start_ray_process)),
    ):
        yield


def _start_without_agents(start_process: Callable, command: list[str], process_type: str, **options: Any) -> Any:
    return start_process([*command, *_NO_AGENT_FLAGS] if process_type == "raylet" else command, process_type, **options)


def shut_down_idle_cluster() -> None:
    """`ray.shutdown` for a cluster that runs no task, without the second that Ray waits for the raylet to exit."""
    kill = Node.kill_all_processes
    with _override_attribute(Node, "kill_all_processes", lambda node, **_: kill(node, check_alive=False)):
        ray.shutdown()


def resolve_address(address: str) -> str | None:
    """Return the head's HOST:PORT for `address`, which may be `auto`."""
    return services.canonicalize_bootstrap_address(address)


def is_head_reachable(address: str, timeout_seconds: float) -> bool:
    """Return whether a gRPC server accepts a connection at `address`. `ray.init` would retry for many minutes."""
    import grpc

    with grpc_utils.init_grpc_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(timeout_seconds)
        except grpc.FutureTimeoutError:
            return False
    return True


def create_job_client(url: str, get_timeout: Callable[[str], tuple[float, float]]) -> Any:
    """Return a `JobSubmissionClient` with the timeouts `get_timeout(endpoint)`. Ray's client has none."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            return super()._do_request(method, endpoint, timeout=get_timeout(endpoint), **options)

    return Client(url)


def is_cluster_owner() -> bool:
    """Return whether this process started the cluster."""
    return global_worker.node.is_head()


@dataclass(frozen=True)
class AutoscalerStatus:
    version: int
    """Autoscaler v2 increments it at each update."""
    infeasible_bundles: list[dict[str, float]]
    """The placement group bundles that no node type of autoscaler v2 fits."""
    is_launching: bool
    """Whether autoscaler v1 is starting a node."""
    is_read_only: bool
    """Whether the cluster was started manually, without a node provider."""


def get_autoscaler_status() -> AutoscalerStatus:
    client = global_worker.gcs_client
    state = GetClusterStatusReply.FromString(client.get_cluster_status(timeout_s=10)).autoscaling_state
    report = json.loads(client.internal_kv_get(b"__autoscaling_status", None) or "{}").get("autoscaler_report", {})
    requests = [request for gang in state.infeasible_gang_resource_requests for request in gang.requests]
    return AutoscalerStatus(
        state.autoscaler_state_version,
        [dict(request.resources_bundle) for request in requests],
        bool(report.get("pending_nodes") or report.get("pending_launches")),
        any(map(_MANUAL_NODE_TYPE.fullmatch, report.get("active_nodes", ()))),
    )
