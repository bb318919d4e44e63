"""Finds the softverbs command, and talks to it."""

from __future__ import annotations

import functools
import json
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any


class Error(Exception):
    """The command has refused something. The text is its own."""


@functools.cache
def path() -> str:
    """The command that was installed with this package, whose folder need not be on PATH."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("softverbs") or []:
            if file.name == "softverbs" and os.path.isfile(str(file.locate())):
                return os.path.abspath(str(file.locate()))
    if found := shutil.which("softverbs"):
        return os.path.abspath(found)
    raise Error("the softverbs command was not found; install its wheel, or put it on PATH")


def call(*arguments: str, env: Mapping[str, str], cwd: Any = None) -> tuple[str, list[str]]:
    """Returns the command's output, and its warnings."""
    result = subprocess.run(
        [path(), *arguments],
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        raise Error(result.stderr.strip())
    return result.stdout, result.stderr.splitlines()


def decode(variables: Mapping[str, list[int]]) -> dict[str, str]:
    """The command gives each value as its bytes."""
    return {name: os.fsdecode(bytes(value)) for name, value in variables.items()}


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    for name, given in options.items():
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is True:
                yield f"--{name}"
            elif value is not None and value is not False:
                yield f"--{name}={value}"


class Keeper:
    """A `softverbs keep` process, which has a private fabric and clears up after this process.

    Its requests are described in crates/cli/src/keeper.rs.
    """

    def __init__(self, options: Mapping[str, object]) -> None:
        self._process = subprocess.Popen(
            [path(), "keep", *_flags(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._unread = 1
        self._turn = threading.Lock()

    def ask(self, request: str | None = None) -> Any:
        """Returns the answer to `request`, or else the keeper's greeting."""
        process = self._process
        assert process.stdin and process.stdout
        if process.returncode is not None:
            raise Error("the fabric has ended")
        with self._turn:
            if request:
                self._unread += 1
                with suppress(BrokenPipeError):
                    os.write(process.stdin.fileno(), f"{request}\n".encode())
            # Ctrl-C, or a test's time limit, may have kept earlier answers from being read.
            while self._unread:
                answer = process.stdout.readline()
                self._unread -= 1
        if not answer:
            raise Error(self.wait() or "the process that keeps the fabric has been ended")
        return json.loads(answer)

    def wait(self) -> str:
        """Waits until the keeper has ended, and returns what it had to say."""
        return self._process.communicate()[1].decode(errors="replace").strip()
