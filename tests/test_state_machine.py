"""Seeded sequences of runs, kills, server faults, input changes, file damage, `forget` and `publish` on one store."""

import multiprocessing
import os
import random
import re
import shutil
import signal
from collections import Counter
from contextlib import suppress
from itertools import count

import orjson
import polars as pl
import pytest

import curation
from tests.helpers.jobs import LOG, answer_request, build_arguments, write_rows
from tests.helpers.scripted_server import Answer, ScriptedServer, build_error

SEEDS = range(int(os.environ.get("STATE_MACHINE_SEEDS", "3")))
OPERATION_COUNT = 10
QUERIES = ["corals bleach", "glaciers retreat", "bees decline", "soils store carbon", "cells age", "reefs recover"]
FAULTS = {
    "proxy_limit": lambda: build_error(413, "Request Entity Too Large"),
    "short_context": lambda: build_error(
        400, "The maximum context length is 8 tokens.", code="context_length_exceeded"
    ),
    "empty_response": lambda: Answer(""),
    "no_quota": lambda: build_error(429, type="insufficient_quota"),
}
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["curation.api.run", "curation.models.gateway"])


def call_until_killed(operation_count, command, options):
    """Call `curation.<command>`, and SIGKILL this process in place of file operation number `operation_count`."""
    counter = count()

    def wrap_operation(operation):
        def call_or_kill(*arguments, **keywords):
            if next(counter) >= operation_count:
                os.kill(os.getpid(), signal.SIGKILL)
            return operation(*arguments, **keywords)

        return call_or_kill

    for name in ("replace", "rename", "link", "unlink"):
        setattr(os, name, wrap_operation(getattr(os, name)))
    with suppress(curation.CurationError):
        getattr(curation, command)(**options)


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def read_cache_keys(files):
    return {key for file in files for key in re.findall(rb'^\["([0-9a-f]{32})",.*\]\n', file.read_bytes(), re.M)}


def read_text(file):
    text = file.read_bytes().decode("latin-1")
    with suppress(pl.exceptions.PolarsError, OSError):
        text += str(pl.read_parquet(file).to_dicts())
    return text


class StoreMachine:
    """Each public method is one operation. Every user has a code word that occurs only in that user's queries."""

    def __init__(self, directory, server, seed):
        self.directory, self.store, self.logs = directory, directory / "store", directory / "logs"
        self.server, self.random = server, random.Random(seed)
        self.files, self.forgotten_users, self.user_numbers = {}, set(), count()
        self.fault, self.paid, self.lost_count = None, Counter(), 0
        server.reply = self._answer
        self.run_options = build_arguments(server, self.store, self.logs, ray="off")
        self.logs.mkdir()
        shutil.copy(LOG, self.logs)
        self.add_log()
        self.run()

    def _answer(self, body):
        key = orjson.dumps(body)
        if self.fault and random.Random(key).random() < 0.5:
            return FAULTS[self.fault]()
        self.paid[key] += 1
        return answer_request(body)

    def _get_cache_keys(self):
        return read_cache_keys(list_files(self.store / "cache"))

    def _create_rows(self):
        users = [f"zq{next(self.user_numbers)}xv" for _ in range(3)]
        return [
            {"user": f"id-{user}", "query": f"Why do {self.random.choice(QUERIES)} at the field site {user}?"}
            for user in users
        ]

    def _write_log(self, name, rows):
        self.files[name] = rows
        write_rows(self.logs / name, rows)

    def _kill_during(self, command, max_operations, options):
        operation_count = self.random.randrange(max_operations)
        process = PROCESSES.Process(target=call_until_killed, args=(operation_count, command, options))
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)

    def add_log(self):
        self._write_log(f"day-{len(self.files)}.jsonl", self._create_rows())

    def edit_log(self):
        name = self.random.choice(sorted(self.files))
        self._write_log(name, self.files[name][self.random.randrange(2) :] + self._create_rows())

    def run(self):
        return curation.run(**self.run_options)

    def run_with_fault(self):
        self.add_log()
        self.fault = self.random.choice(sorted(FAULTS))
        with suppress(curation.CurationError):
            self.run()
        self.fault = None

    def kill_run(self):
        self.add_log()
        paid_count, keys = self.paid.total(), self._get_cache_keys()
        self._kill_during("run", 80, self.run_options)
        self.lost_count += self.paid.total() - paid_count - len(self._get_cache_keys() - keys)

    def damage_file(self):
        """The marker and the list of forgotten ids are excluded: nothing can rebuild them."""
        directories = [self.store / name for name in ("cache", "indexes", "runs", "signals", "versions")]
        file = self.random.choice(list_files(self.random.choice(directories)))
        self.lost_count += len(read_cache_keys([file]))
        content = file.read_bytes()
        prefix = content[: self.random.randrange(len(content) + 1)]
        file.write_bytes(self.random.choice([prefix, prefix.ljust(len(content), b"\0")]))
        return file.relative_to(self.store)

    def forget(self, is_killed=False):
        user = self.random.choice(self.random.choice(list(self.files.values())))["user"]
        options = {"user": user, "unseen": True, "out": self.store}
        if is_killed:
            self._kill_during("forget", 30, options)
        curation.forget(**options)
        self.forgotten_users.add(user)
        self._assert_forgotten(self.store)

    def kill_forget(self):
        self.forget(is_killed=True)

    def publish(self):
        """A refusal is a valid outcome for a damaged or missing version."""
        with suppress(curation.CurationError):
            curation.publish("latest", self.directory / "published", out=self.store)
            self._assert_forgotten(self.directory / "published")

    def _assert_forgotten(self, directory):
        for file in list_files(directory):
            text = read_text(file)
            assert not [user for user in self.forgotten_users if user.removeprefix("id-") in text], file

    def assert_invariants(self):
        version = self.run()["version"]
        assert self.paid.total() - len(self.paid) <= self.lost_count
        curation.publish("latest", self.directory / "published", out=self.store)
        self._assert_forgotten(self.store)
        self._assert_forgotten(self.directory / "published")
        for name, rows in self.files.items():
            write_rows(self.logs / name, [row for row in rows if row["user"] not in self.forgotten_users])
        fresh = curation.run(**build_arguments(self.server, self.directory / "fresh", self.logs))
        assert version and version == fresh["version"]


OPERATIONS = [
    *("add_log", "edit_log", "run", "run_with_fault", "kill_run"),
    *("damage_file", "damage_file", "forget", "kill_forget", "publish"),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_store_recovers_from_any_sequence(tmp_path, seed):
    with ScriptedServer() as server:
        machine = StoreMachine(tmp_path, server, seed)
        for name in machine.random.choices(OPERATIONS, k=OPERATION_COUNT):
            print(name, end=" ")
            result = getattr(machine, name)()
            print(result if name == "damage_file" else "")
        machine.assert_invariants()
