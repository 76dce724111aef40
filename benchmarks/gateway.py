"""How fast the gateway asks an instant server, beside datatrove, and how busy it keeps a slow one.

Both tools run as whole commands, start-up included, with their results on disk.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import resource
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson
import uvloop
from aiohttp import web

SLOTS = 256
RULES = ("traffic", "length", "language", "privacy", "dedup")
ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{tempfile.gettempdir()}/bytecode"}
REPLY = {
    "model": "first",
    "choices": [{"message": {"role": "assistant", "content": '{"kind": "scientific"}'}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 200, "completion_tokens": 6, "total_tokens": 206},
}


def _serve(listener: socket.socket, mean_seconds: float) -> None:
    """Replies take a log-normal time, with a 99th percentile of about four times the mean."""
    slots, draws, reply = asyncio.Semaphore(SLOTS), random.Random(0), orjson.dumps(REPLY)
    statistics = {"requests": 0, "first": 0.0, "last": 0.0, "busy": 0.0}

    async def handle_chat(request: web.Request) -> web.Response:
        await request.read()
        statistics["first"] = statistics["first"] or time.monotonic()
        if mean_seconds:
            async with slots:
                await asyncio.sleep(seconds := mean_seconds * draws.lognormvariate(-(0.7**2) / 2, 0.7))
                statistics["busy"] += seconds
        statistics["requests"] += 1
        statistics["last"] = time.monotonic()
        return web.Response(body=reply, content_type="application/json")

    async def report(request: web.Request) -> web.Response:
        return web.json_response(statistics)

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", handle_chat), web.get("/{anything:.*}", report)])
    web.run_app(app, sock=listener, backlog=4096, access_log=None, print=None, loop=uvloop.new_event_loop())


@contextmanager
def _start_server(mean_seconds: float) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        process = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, mean_seconds))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()


def _get_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_command(command: list[str], count: int, mean_seconds: float) -> dict[str, float]:
    """Runs `command`, with INPUT, URL and OUT filled in."""
    with tempfile.TemporaryDirectory() as directory, _start_server(mean_seconds) as url:
        texts = [f"How does compound {number} change the rate of protein folding?" for number in range(count)]
        source = Path(directory, "input.jsonl")
        source.write_text("".join(json.dumps({"id": str(n), "text": text}) + "\n" for n, text in enumerate(texts)))
        fill = {"INPUT": str(source), "OUT": f"{directory}/out", "URL": url, "MODEL": f"openai:first@{url}"}
        started, cpu = time.monotonic(), _get_cpu_seconds()
        subprocess.run([fill.get(word, word) for word in command], check=True, capture_output=True, env=ENVIRONMENT)
        seconds, cpu = time.monotonic() - started, _get_cpu_seconds() - cpu
        statistics = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url))
    if statistics["requests"] != count:
        raise RuntimeError(f"The server answered {statistics['requests']} requests of {count}.")
    return {
        "seconds": seconds,
        "cpu": cpu,
        "asking": statistics["last"] - statistics["first"],
        "busy": statistics["busy"],
    }


def _build_command(ray: str) -> list[str]:
    command = [str(Path(sys.executable).with_name("curation")), "run", "queries", "--input", "INPUT", "--out", "OUT"]
    return [*command, "--model", "MODEL", "--ray", ray, *(word for step in RULES for word in ("--skip", step))]


def measure_rate(shared: Path, peer_python: str | None, count: int) -> None:
    tools = {"curation": _build_command("off")}
    if peer_python:
        tools["datatrove"] = [peer_python, str(shared / "peers/datatrove_requests.py"), "INPUT", "URL", "OUT"]
    print(f"| {count:,} instant replies | seconds | CPU seconds | a second, overall | a second, while asking |")
    print("|---|---|---|---|---|")
    runs = {}
    for name, command in tools.items():
        measure_command(command, 10, 0)  # compiles the tool's modules
        run = runs[name] = measure_command(command, count, 0)
        rates = f"{count / run['seconds']:,.0f} | {count / run['asking']:,.0f}"
        print(f"| {name} | {run['seconds']:.1f} | {run['cpu']:.1f} | {rates} |", flush=True)
    if peer_python:
        speed, cpu = (runs["datatrove"][key] / runs["curation"][key] for key in ("seconds", "cpu"))
        print(f"\n{speed:.2f} times datatrove's rate (target 2), and {cpu:.2f} times by CPU time.")


def measure_utilization(count: int = 10_000) -> None:
    print(f"\n| {count:,} half-second replies, {SLOTS} slots | seconds | busy, first request to last reply |")
    print("|---|---|---|")
    for name, ray in {"in-process": "off", "on Ray": "local"}.items():
        run = measure_command(_build_command(ray), count, 0.5)
        print(f"| {name} | {run['seconds']:.1f} | {run['busy'] / SLOTS / run['asking']:.1%} |", flush=True)


def main(shared: Path, peer_python: str | None = None, count: int = 20_000, rate_only: bool = False) -> None:
    measure_rate(shared, peer_python, count)
    if not rate_only:
        measure_utilization()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--peer-python", help="the Python of an environment that has datatrove")
    parser.add_argument("--count", type=int, default=20_000, help="the number of instant replies")
    parser.add_argument("--rate-only", action="store_true")
    main(**vars(parser.parse_args()))
