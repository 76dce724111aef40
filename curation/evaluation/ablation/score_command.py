"""Runs the user's `--score-command` on an export, and stores each score so that an ablation resumes."""

import hashlib
import math
import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from curation.engine.hashing import compute_digest
from curation.errors import Stopped, UsageError
from curation.store.paths import StoragePath


class ScoreCommand:
    """`command` is split into arguments like a shell's command line, but no shell runs it."""

    def __init__(self, command: str, scores_directory: StoragePath) -> None:
        try:
            self.arguments = shlex.split(command)
        except ValueError as error:
            raise UsageError(f"--score-command: {error}.") from None
        if not self.arguments or not shutil.which(self.arguments[0]):
            raise UsageError(f"--score-command: '{''.join(self.arguments[:1])}' is not an executable program.")
        scripts = [Path(item) for item in self.arguments if item.endswith((".py", ".sh")) and os.path.isfile(item)]  # noqa: PTH113
        if missing := [item for item in self.arguments[1:2] if item.endswith(".py") and Path(item) not in scripts]:
            raise UsageError(f"--score-command: there is no file {missing[0]}.")
        self._identity = [self.arguments, [hashlib.sha256(script.read_bytes()).hexdigest() for script in scripts]]
        self._scores_directory = scores_directory

    def get_score(self, export_directory: str, export_digest: str, seed: int) -> float:
        """Return the stored score of this command, `export_digest` and `seed`, or else run the command."""
        file = self._scores_directory / compute_digest([self._identity, export_digest, seed])
        with suppress(FileNotFoundError, ValueError):
            return float(file.read())
        score = self._run(export_directory, seed)
        file.write(repr(score).encode())
        return score

    def _run(self, export_directory: str, seed: int) -> float:
        environment = os.environ | {"CURATION_EXPORT": export_directory, "CURATION_SEED": str(seed)}
        arguments = [*self.arguments, export_directory]
        try:
            process = subprocess.run(arguments, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        except OSError as error:
            raise UsageError(f"--score-command: cannot run {arguments[0]}: {error.strerror}.") from None
        advice = "Earlier scores are stored; run the same command to resume."
        if process.returncode:
            raise Stopped(f"--score-command exited with status {process.returncode} on {export_directory}. {advice}")
        with suppress(ValueError, IndexError):
            if math.isfinite(score := float(process.stdout.strip().splitlines()[-1])):
                return score
        raise UsageError(
            f"--score-command must print a finite number as its last line, but did not on {export_directory}."
        )
