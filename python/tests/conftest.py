"""Tests of the installed wheel. scripts/check-wheel runs them."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytest_plugins = ["pytester"]

MODES = pytest.mark.parametrize("mode", [[], ["-n2"], ["--rdma"]], ids=["plain", "xdist", "rdma"])

PRELUDE = """
import os, signal, subprocess, sys, time, pytest, softverbs, verbs
VERBS = [sys.executable, verbs.__file__]
"""


class Project:
    """A user's folder of tests, with a runtime directory that nothing else uses."""

    def __init__(self, pytester: pytest.Pytester, runtime: Path) -> None:
        self.pytester, self.runtime = pytester, runtime
        shutil.copy(Path(__file__).with_name("verbs.py"), pytester.path)

    def write(self, tests: str, name: str = "test_it") -> None:
        self.pytester.makepyfile(**{name: PRELUDE + textwrap.dedent(tests)})

    def run(self, *arguments: str) -> pytest.RunResult:
        """Also checks that nothing is left the moment that pytest has ended."""
        result = self.pytester.run(Path(sys.executable).with_name("pytest"), *arguments, timeout=300)
        assert self.remains() == []
        return result

    def failures(self, junit: str) -> dict[str, str]:
        """The report of each test that has failed."""
        cases = ElementTree.parse(self.pytester.path / junit).iterfind(".//testcase[failure]")
        return {case.attrib["name"]: case.findtext("failure", "") for case in cases}

    def remains(self) -> list[object]:
        """The processes that have this project's folder as their own, and the runtime files."""
        found: list[object] = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cwd").readlink() == self.pytester.path and int(
                    process.name
                ) != os.getpid():
                    found.append((process / "cmdline").read_bytes())
        return found + os.listdir(self.runtime)

    @staticmethod
    def wait_for(condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture
def project(pytester: pytest.Pytester, monkeypatch: pytest.MonkeyPatch) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as runtime:
        monkeypatch.setenv("SOFTVERBS_DIR", runtime)
        yield Project(pytester, Path(runtime))
