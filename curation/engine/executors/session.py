"""Connects to the Ray cluster that the user named, or starts a private one on loopback."""

import logging
import os
import re
import secrets
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from curation.engine.executors.executor import Executor
from curation.engine.recipe.class_loading import CUSTOM_MODULES, IMPORTED_MODULES
from curation.errors import UsageError

CONNECT_TIMEOUT_SECONDS = 4
TOKEN_HELP = (
    "Put the cluster's token in RAY_AUTH_TOKEN or ~/.ray/auth_token. "
    "For a cluster without authentication, set RAY_AUTH_MODE=disabled."
)
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
}
_OPTIONS: dict = {"logging_level": logging.ERROR, "log_to_driver": False, "configure_logging": False}


@contextmanager
def open_executor(address: str, max_workers: int | None) -> Iterator[Executor]:
    """`address` is `off`, `local` or a cluster's. A Ray session that the caller has open is used and left open."""
    with ExitStack() as stack:
        executor = Executor() if address == "off" else _create_ray_executor(address, max_workers, stack)
        stack.callback(executor.close)
        yield executor


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`, and on exit undo every change to `os.environ`."""
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


def _create_ray_executor(address: str, max_workers: int | None, stack: ExitStack) -> Executor:
    # Without these, Ray would write a token file in the home directory and listen on the network.
    private = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with override_environment(_ENVIRONMENT | (private if address == "local" else {})):
        import ray

        from curation import ray_internals
        from curation.engine.executors.ray_actors import RayExecutor

        for module in [*CUSTOM_MODULES, *(module for module in IMPORTED_MODULES if module.__name__ in sys.modules)]:
            ray.cloudpickle.register_pickle_by_value(module)
        if ray.is_initialized():
            return RayExecutor(max_workers)
        stack.enter_context(ray_internals.configure_session(is_local=address == "local"))
        stack.callback(ray.shutdown)
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        if address == "local":
            # Inside a Ray job, this process already has that job's runtime environment.
            os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)
            with ray_internals.omit_helper_processes():
                ray.init("local", num_cpus=max_workers, include_dashboard=False, **_OPTIONS)
            if not ray.cluster_resources().get("GPU"):  # A GPU engine's subprocesses get the graceful shutdown.
                stack.push(lambda error_type, *_: None if error_type else ray_internals.shut_down_idle_cluster())
            max_workers = int(ray.cluster_resources()["CPU"])
        else:
            _connect_to_cluster(address)
        if sigterm_handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's handler prints a native stack and exits.
    return RayExecutor(max_workers)


def get_s3_environment() -> dict[str, str]:
    """Return the variables that locate the S3 endpoint. They hold no key, so they may be sent to other nodes."""
    names = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_DEFAULT_REGION")
    return {name: value for name in names if (value := os.environ.get(name)) and "@" not in value}


def _connect_to_cluster(address: str) -> None:
    import ray

    from curation import ray_internals

    fix = "Give HOST:PORT of the cluster's head (usually 6379), auto, local or off."
    if "://" in address:
        raise UsageError(f"--ray: to send a run to a cluster's dashboard, use `curation submit`. {fix}")
    try:
        if not re.fullmatch(r"auto|.+:\d+", address) or not (head := ray_internals.resolve_address(address)):
            raise UsageError(f"--ray {address} is not a valid address. {fix}")
        if not ray_internals.is_head_reachable(head, CONNECT_TIMEOUT_SECONDS):
            raise UsageError(f"--ray {address} is unreachable. {fix}")
        ray.init(head, runtime_env={"env_vars": get_s3_environment()}, **_OPTIONS)
    except ray.exceptions.AuthenticationError:
        raise UsageError(f"--ray {address}: authentication failed. {TOKEN_HELP}") from None
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UsageError(
            f"--ray {address}: {error}\n`run` must start on one of the cluster's nodes; from elsewhere, use `submit`."
        ) from None
