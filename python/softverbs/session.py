"""`pytest --rdma`: the test process itself goes on a private fabric."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import pytest

from softverbs import judge
from softverbs.command import Error
from softverbs.fabric import Fabric

_RESTARTED = "SOFTVERBS_RESTARTED"


def enter(config: pytest.Config, options: Mapping[str, object]) -> None:
    """Call it before anything has used an adapter. It may start the process again."""
    try:
        fabric = Fabric(**options)
        config.add_cleanup(fabric.close)
        env = fabric.env
    except Error as error:
        raise pytest.UsageError(str(error)) from None
    if not set(env["LD_PRELOAD"].split(":")) <= set(os.environ.get("LD_PRELOAD", "").split(":")):
        fabric.close()
        _restart(config, env)
    os.environ.update(env)
    config.stash[judge.FABRIC] = fabric


def _restart(config: pytest.Config, env: dict[str, str]) -> NoReturn:
    """Only a new program can preload libraries. The process keeps its id and its streams."""
    if os.environ.get(_RESTARTED) == str(os.getpid()):
        raise pytest.UsageError(
            f"--rdma cannot preload libraries into {sys.executable}; "
            "use a Python that is not set-user-ID and has no file capabilities"
        )
    if list(config.invocation_params.args) != sys.argv[1:]:
        raise pytest.UsageError(
            "--rdma would have to restart the program that has called pytest; "
            "put `softverbs run --` in front of that program"
        )
    # These include the interpreter's own options, and a wrapper such as `-m coverage run`.
    _, *arguments, _ = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, *arguments], {**env, _RESTARTED: str(os.getpid())})


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """A finding that came after the last test still fails the run."""
    if session.config.stash[judge.FABRIC].report().findings and not session.exitstatus:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
