"""`pytest --rdma`."""

from __future__ import annotations

import sys
from pathlib import Path

import pytest
from conftest import Project

BIN = Path(sys.executable).parent


@pytest.mark.parametrize(
    ("command", "addopts", "adapter"),
    [
        ([BIN / "pytest", "--rdma"], "", "soft0"),
        ([BIN / "pytest"], "--rdma -n2", "soft0"),
        ([sys.executable, "-X", "utf8", "-m", "pytest", "-k", "", "--rdma"], "", "soft0"),
        ([BIN / "softverbs", "run", "--adapter=mlx5", "--", BIN / "pytest", "--rdma"], "", "mlx5_0"),
    ],
    ids=["flag", "addopts-xdist", "module", "in-a-run"],
)
def test_the_process_is_on_its_own_fabric_before_conftest(
    project: Project, command: list[str], addopts: str, adapter: str
) -> None:
    project.pytester.makeini(f"[pytest]\naddopts = {addopts}")
    project.pytester.makeconftest(
        f"import verbs; verbs.open_device(); assert verbs.names() == ['{adapter}']"
    )
    project.write("""
        @pytest.mark.parametrize("turn", range(4))
        def test_it(rdma, turn):
            assert [it["pid"] for it in rdma.status()["processes"]] == [os.getpid()]
            assert verbs.alloc_pd()
            rdma.add_fault("fail,call=ibv_alloc_pd")
            assert not verbs.alloc_pd()
    """)
    project.pytester.run(*command, timeout=300).assert_outcomes(passed=4)
    assert project.remains() == []


def test_a_caller_of_pytest_is_not_run_twice(project: Project) -> None:
    project.write("def test_it(): assert verbs.names() == ['soft0']")
    script = "import pytest, sys; print('begun'); sys.exit(pytest.main(['--rdma']))"
    refused = project.pytester.runpython_c(script)
    assert (refused.ret, refused.outlines) == (pytest.ExitCode.USAGE_ERROR, ["begun"])
    refused.stderr.fnmatch_lines(["*put `softverbs run --` in front*"])
    cured = project.pytester.run(BIN / "softverbs", "run", "--", sys.executable, "-c", script)
    cured.assert_outcomes(passed=1)


def test_each_test_is_told_a_cause_that_an_earlier_one_had(project: Project) -> None:
    project.write("""
        @pytest.mark.parametrize("turn", range(2))
        def test_explained(turn):
            verbs.fail()
            assert False

        @pytest.mark.parametrize("turn", range(2))
        def test_finding(turn):
            verbs.offend()

        def test_innocent():
            assert verbs.alloc_pd()
    """)
    strict: list[Path | str] = [
        BIN / "softverbs",
        "run",
        "--strict",
        "--",
        BIN / "pytest",
        "--rdma",
        "--junitxml=junit.xml",
    ]
    project.pytester.run(*strict).assert_outcomes(passed=1, failed=4)
    for name, text in project.failures("junit.xml").items():
        assert ("ibv_create_cq" in text, "strict: " in text) == ("explained" in name, "finding" in name)


@pytest.mark.parametrize("mode", [[], ["-n2"]], ids=["plain", "xdist"])
def test_a_marker_applies_to_the_tests_own_calls(project: Project, mode: list[str]) -> None:
    project.write("""
        @pytest.fixture(scope="module")
        def opened():
            return verbs.open_device(), verbs.names()

        def test_before(opened, tmp_path):
            (tmp_path / "kept").touch()
            assert opened[1] == ["soft0"]

        class TestMarked:
            @pytest.mark.rdma(adapter="mlx5", devices=2)
            def test_adapter(self, opened, tmp_path):
                assert opened[1] == ["mlx5_0", "mlx5_1"]

        @pytest.mark.rdma(strict=True)
        def test_finding():
            verbs.offend()

        @pytest.mark.rdma(devices=1)
        def test_crash():
            verbs.fail()
            os.abort()

        @pytest.mark.rdma(devices=1)
        def test_skipped():
            pytest.skip()
    """)
    project.write("def test_after(): assert verbs.names() == ['soft0']", "test_next")
    result = project.run("--rdma", "--basetemp=temporary", "--junitxml=junit.xml", *mode)
    result.assert_outcomes(passed=3, failed=2, skipped=1)
    failures = project.failures("junit.xml")
    assert "strict: " in failures["test_finding"] and "killed by signal 6" in failures["test_crash"]
    assert "ibv_create_cq" in failures["test_crash"]
    assert list(project.pytester.path.glob("temporary/**/kept"))


def test_seeds_apply_to_the_tests_own_calls(project: Project) -> None:
    project.write("""
        @pytest.mark.rdma
        def test_it(request):
            assert "SOFTVERBS_CHAOS" in os.environ
            assert request.node.name == f"test_it[seed{os.environ['SOFTVERBS_SEED']}]"

        def test_other(): pass
    """)
    project.run("--rdma", "--rdma-seeds=2").assert_outcomes(passed=3)


def test_a_test_ends_its_own_programs_and_no_others(project: Project) -> None:
    project.write("""
        @pytest.fixture(scope="module")
        def server():
            with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as server:
                yield server

        started = []

        def test_first(server, rdma):
            started.append(rdma.popen(["sleep", "600"]))

        def test_second(server):
            assert (server.poll(), started[0].returncode) == (None, -signal.SIGKILL)
    """)
    project.run("--rdma").assert_outcomes(passed=2)
