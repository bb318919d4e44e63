"""No process or file stays behind, however pytest ends."""

from __future__ import annotations

import os
import signal
import subprocess
import sys

import pytest
from conftest import MODES, Project

# Each of these processes can be found in only one way.
LITTER = """
    HIDE = '''
    import ctypes, os, sys, time, verbs
    start, end = map(int, open("/proc/self/stat").read().split()[49:51])
    ctypes.memset(start, 0, end - start)
    '''
    HIDDEN_PARENT = HIDE + "os.fork() and print(flush=True); time.sleep(600)"
    HIDDEN_ORPHAN = '''
    import os, verbs
    os.fork() and os._exit(0)
    verbs.open_device()
    ''' + HIDE + "print(flush=True); time.sleep(600)"

    def litter(rdma):
        rdma.add_fault("fail,call=ibv_alloc_pd")
        rdma.run([*VERBS, "alloc_pd"])
        rdma.run("setsid sleep 600 & env -i sleep 600 &", shell=True)
        subprocess.run("trap '' TERM INT HUP; sleep 600 &", shell=True, env=rdma.env)
        rdma.popen(["sleep", "600"], start_new_session=True).send_signal(signal.SIGSTOP)
        for script in HIDDEN_PARENT, HIDDEN_ORPHAN:
            command = [sys.executable, "-c", script]
            assert rdma.popen(command, stdout=subprocess.PIPE, start_new_session=True).stdout.readline()
"""


@MODES
def test_after_a_test_that_forgets_its_programs(project: Project, mode: list[str]) -> None:
    project.write(f"""{LITTER}
    def test_passes(rdma):
        litter(rdma)

    @pytest.mark.rdma(devices=2)
    def test_fails(rdma):
        litter(rdma)
        assert False
    """)
    project.run(*mode, "-Werror").assert_outcomes(passed=1, failed=1)


@MODES
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_after_a_signal_to_the_group(project: Project, mode: list[str], ending: signal.Signals) -> None:
    project.write(f"""{LITTER}
    def test_hangs(rdma):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        litter(rdma)
        open("ready", "w").close()
        time.sleep(600)
    """)
    command = [sys.executable, "-m", "pytest", *mode]
    with subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL) as process:
        try:
            project.wait_for((project.pytester.path / "ready").exists)
            assert len(project.remains()) > 8
        finally:
            os.killpg(process.pid, ending)
    project.wait_for(lambda: not project.remains())


def test_after_pytest_is_killed_while_a_copy_of_it_lives(project: Project) -> None:
    project.write("""
        def test_dies(rdma):
            program = rdma.popen(["sleep", "600"])
            if os.fork():
                os.kill(os.getpid(), signal.SIGKILL)
            deadline = time.monotonic() + 130
            while os.listdir(os.environ["SOFTVERBS_DIR"]) and time.monotonic() < deadline:
                time.sleep(0.02)
            os._exit(0)
    """)
    assert project.pytester.runpytest_subprocess().ret == -signal.SIGKILL
    project.wait_for(lambda: not project.remains())
