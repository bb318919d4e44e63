"""A private fabric, and the programs on it."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Union

from softverbs import command

Word = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
Arguments = Union[Word, Sequence[Word]]


@dataclass(frozen=True)
class Report:
    """What has happened on a fabric since the last report."""

    messages: list[str]
    """The lines that softverbs has printed: explanations, findings and faults."""
    findings: list[str]
    """What `strict` objects to."""
    unfired: list[str]
    """A line for each fault rule that has not fired so far, with the reason."""
    replay: str | None
    """Under chaos, how to make the same choices again."""


class Fabric:
    """A fabric that no other test can meet. Closing it kills all the processes on it.

    The keywords are the options of `softverbs run`: `link="ethernet"` is `--link ethernet`, and
    `strict=True` is `--strict`. A list repeats an option.
    """

    def __init__(self, within: Fabric | None = None, /, **options: object) -> None:
        """With `within`, this is a part of that fabric, whose processes and rules end first."""
        if within and options:
            raise ValueError("a part of a fabric has the options of the whole")
        self._keeper: command.Keeper = within._keeper if within else command.Keeper(options)
        self._is_part = within is not None
        self._is_closed = False
        self._variables = command.decode(self._keeper.ask("begin" if within else None))
        self._processes: list[subprocess.Popen[Any]] = []
        self._warnings: list[str] = []

    @property
    def env(self) -> dict[str, str]:
        """A copy of `os.environ`, with the variables that put a program on this fabric."""
        return self._environment(os.environ)

    def run(self, args: Arguments, **keywords: Any) -> subprocess.CompletedProcess[Any]:
        """`subprocess.run`, on this fabric."""
        return subprocess.run(args, **self._with_environment(args, keywords))  # noqa: PLW1510

    def popen(self, args: Arguments, **keywords: Any) -> subprocess.Popen[Any]:
        """`subprocess.Popen`, on this fabric."""
        process = subprocess.Popen(args, **self._with_environment(args, keywords))
        self._processes.append(process)
        self._keeper.ask(f"adopt {process.pid}")
        return process

    def add_fault(self, rule: str) -> None:
        """Applies a rule to every program on the fabric, from now on."""
        self._call("fault", "add", "--fabric", self._variables["SOFTVERBS_FABRIC"], "--", rule)

    def remove_fault(self, rule: str) -> None:
        """Ends a rule. A port that it has taken down comes up again."""
        self._call("fault", "remove", "--", rule)

    def status(self) -> dict[str, Any]:
        """The adapters, processes, QPs and fault rules, as `softverbs status --json` has them."""
        status: dict[str, Any] = json.loads(self._call("status", "--json"))
        return status

    def report(self) -> Report:
        """Takes the news. The pytest plugin does that after each phase of a test."""
        news = self._keeper.ask("report")
        news["messages"], self._warnings = self._warnings + news["messages"], []
        return Report(**news)

    def share_messages(self) -> None:
        """If this process was started on another `Fabric`, that one's reports get the messages too."""
        self._keeper.ask("share")

    def close(self) -> None:
        """Kills the processes that are left, and removes the fabric."""
        if self._is_closed:
            return
        self._is_closed = True
        survivors = self._keeper.ask("end")
        if not self._is_part:
            self._keeper.wait()
        if survivors:
            raise command.Error(f"softverbs cannot end the processes {survivors}")
        for process in self._processes:
            # This closes its pipes. Nobody is left to read what is still buffered for its input.
            with suppress(BrokenPipeError), process:
                process.kill()

    def __enter__(self) -> Fabric:  # noqa: PYI034
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, *arguments: str, env: Mapping[str, str] = os.environ, cwd: Any = None) -> str:
        if self._is_closed:
            raise command.Error("the fabric has ended")
        output, warnings = command.call(*arguments, env={**env, **self._variables}, cwd=cwd)
        self._warnings += warnings
        return output

    def _environment(self, given: Mapping[Any, Any], *program: str, cwd: Any = None) -> dict[str, str]:
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        more = json.loads(self._call("keep-env", "--", *program, env=env, cwd=cwd))
        return {**env, **self._variables, **command.decode(more)}

    def _with_environment(self, args: Arguments, keywords: dict[str, Any]) -> dict[str, Any]:
        words = [args] if isinstance(args, (str, bytes, os.PathLike)) else args[:1]
        if keywords.get("executable") or keywords.get("shell"):
            words = [keywords.get("executable") or "/bin/sh"]
        given = os.environ if keywords.get("env") is None else keywords["env"]
        env = self._environment(given, *map(os.fsdecode, words), cwd=keywords.get("cwd"))
        return {**keywords, "env": env}
