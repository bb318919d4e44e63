"""`run` and `popen` take subprocess's arguments, and give its results."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import verbs

from softverbs import Error, Fabric

NAMES = [sys.executable, verbs.__file__, "names"]
TEXT: dict[str, Any] = {"capture_output": True, "text": True}


@pytest.mark.parametrize(
    ("args", "keywords"),
    [
        (["cat"], {"input": "é\n"}),
        ("echo $0 $((1 + 2)) >&2; exit 3", {"shell": True, "executable": "/bin/bash"}),
        (["other-name", "-c", "echo $0"], {"executable": "sh"}),
        (("sh", "-c", "kill -SEGV $$"), {}),
        (Path("/bin/pwd"), {"cwd": Path("/usr")}),
        ([b"./pwd"], {"cwd": "/bin", "env": None}),
        ("--help", {"executable": "/bin/true"}),
        (
            ["/bin/sh", "-c", "echo $A $B $HOME"],
            {"env": {"A": "1", b"B": b"\xff"}, "errors": "replace"},
        ),
    ],
)
def test_results_are_those_of_subprocess(rdma: Fabric, args: Any, keywords: dict[str, Any]) -> None:
    expected = subprocess.run(args, check=False, **TEXT, **keywords)
    assert vars(rdma.run(args, **TEXT, **keywords)) == vars(expected)


@pytest.mark.parametrize(
    ("args", "keywords", "error"),
    [
        (["no-such-program"], {}, FileNotFoundError),
        (["true"], {"cwd": "/no/such/folder"}, FileNotFoundError),
        (["/etc/passwd"], {}, PermissionError),
        (["false"], {"check": True}, subprocess.CalledProcessError),
        (["sleep", "600"], {"timeout": 0.01}, subprocess.TimeoutExpired),
    ],
)
def test_errors_are_those_of_subprocess(
    rdma: Fabric, args: list[str], keywords: dict[str, Any], error: type[Exception]
) -> None:
    with pytest.raises(error):
        rdma.run(args, **keywords)


@pytest.mark.rdma(devices=2)
@pytest.mark.parametrize("env", [{}, {"LD_LIBRARY_PATH": "/mine", "LD_PRELOAD": "libm.so.6"}])
def test_a_given_environment_is_added_to(rdma: Fabric, env: dict[str, str]) -> None:
    assert rdma.run(NAMES, env=env, **TEXT).stdout == "['soft0', 'soft1']\n"
    for name, value in env.items():
        assert value in rdma.run(["/usr/bin/printenv", name], env=env, **TEXT).stdout


def test_env_follows_the_tests_own(rdma: Fabric, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("UCX_TLS", "rc")
    assert rdma.env["UCX_TLS"] == "rc" and "SOFTVERBS_FABRIC" not in os.environ
    assert subprocess.check_output(NAMES, env=rdma.env) == b"['soft0']\n"


def test_the_process_is_the_program_itself(rdma: Fabric) -> None:
    script = (
        "import verbs; verbs.open_device(); print(flush=True); input(); print(verbs.alloc_pd().value)"
    )
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    here = Path(__file__).parent
    first, second, third = (
        rdma.popen([sys.executable, "-c", script], cwd=here, **pipes) for _ in "123"
    )
    assert all(it.stdout and it.stdout.readline() for it in (first, second, third))
    assert {it["pid"] for it in rdma.status()["processes"]} == {first.pid, second.pid, third.pid}

    rdma.add_fault(f"fail,call=ibv_alloc_pd,process={first.pid}")
    assert [it.communicate("\n")[0] == "None\n" for it in (first, second)] == [True, False]
    third.terminate()
    assert third.wait() == -signal.SIGTERM


def test_fabrics_are_apart(rdma: Fabric) -> None:
    with Fabric() as other:
        other.add_fault("fail,call=ibv_alloc_pd")
        assert "None" not in rdma.run([*NAMES[:2], "alloc_pd"], **TEXT).stdout
        assert "None" in other.run([*NAMES[:2], "alloc_pd"], **TEXT).stdout
    with pytest.raises(Error, match="has ended"):
        other.run(["true"])


def test_a_bad_rule_is_refused_in_the_commands_words(rdma: Fabric) -> None:
    with pytest.raises(Error, match=r"softverbs: .*explode"):
        rdma.add_fault("explode")
