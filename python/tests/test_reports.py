"""What fails a test, and what its report then says."""

from __future__ import annotations

import pytest
from conftest import MODES, Project


@MODES
def test_each_report_has_its_own_explanations(project: Project, mode: list[str]) -> None:
    project.write("""
        def test_explained(rdma):
            rdma.run([*VERBS, "fail"], capture_output=True)
            assert False

        def test_passes(rdma):
            rdma.run([*VERBS, "fail"], capture_output=True, check=True)
            rdma.run([*VERBS, "offend"], check=True)

        @pytest.mark.rdma(strict=True)
        def test_finding(rdma):
            rdma.run([*VERBS, "offend"], capture_output=True, check=True)

        def test_unfired(rdma):
            rdma.add_fault("drop,nth=5")

        def test_removed_before_it_fired(rdma):
            rdma.add_fault("drop,nth=6")
            rdma.remove_fault("drop,nth=6")

        @pytest.mark.rdma(fault=["fail,call=ibv_alloc_pd", "drop,nth=7"], chaos="unfenced", seed=4)
        def test_marked_rules(rdma):
            rdma.run([*VERBS, "alloc_pd"], capture_output=True)

        def test_rule_of_a_run(rdma):
            rdma.run([softverbs.command.path(), "run", "--fault=drop,nth=8", "true"], capture_output=True)

        def test_fired(rdma):
            rdma.add_fault("fail,call=ibv_alloc_pd")
            rdma.run([*VERBS, "alloc_pd"])

        @pytest.mark.xfail(strict=True)
        @pytest.mark.rdma(strict=True)
        def test_known_finding(rdma):
            rdma.run([*VERBS, "offend"])
    """)
    project.run(*mode, "--junitxml=junit.xml").assert_outcomes(passed=2, failed=6, xfailed=1)
    failures = project.failures("junit.xml")
    expected = {
        "test_explained": ["ibv_create_cq"],
        "test_finding": ["strict: "],
        "test_unfired": ["drop,nth=5 never fired"],
        "test_removed_before_it_fired": ["drop,nth=6 never fired"],
        "test_rule_of_a_run": ["drop,nth=8 never fired"],
        "test_marked_rules": [
            "drop,nth=7 never fired",
            "by the rule fail",
            "--chaos=unfenced --seed 4",
        ],
    }
    every = [words for texts in expected.values() for words in texts]
    assert {name: [it for it in every if it in text] for name, text in failures.items()} == expected


def test_a_finding_in_a_teardown_is_an_error(project: Project) -> None:
    project.write("""
        @pytest.fixture
        def server(rdma):
            yield
            rdma.run([*VERBS, "offend"], capture_output=True)

        @pytest.mark.rdma(strict=True)
        def test_it(server):
            pass
    """)
    result = project.run()
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*strict: *iova*"])


@MODES
def test_markers_combine_and_mistakes_are_named(project: Project, mode: list[str]) -> None:
    project.write("""
        pytestmark = pytest.mark.rdma(adapter="mlx5", devices=3, strict=True)

        @pytest.mark.rdma(devices=2, strict=False, link=None)
        def test_combined(rdma):
            assert [it["name"] for it in rdma.status()["adapters"]] == ["mlx5_0", "mlx5_1"]
            rdma.run([*VERBS, "offend"], check=True)

        @pytest.mark.rdma(adaptor="mlx5")
        def test_misspelt(rdma): pass

        @pytest.mark.rdma(devices=0)
        def test_bad_value(rdma): pass

        @pytest.mark.rdma("mlx5")
        def test_positional(rdma): pass

        @pytest.mark.rdma(fabric="default")
        def test_shared(rdma): pass
    """)
    result = project.run(*mode, "--strict-markers")
    result.assert_outcomes(passed=1, errors=4)
    for words in (
        "*'--adaptor'*",
        "*a number from 1 to 64*",
        "*takes only keywords*",
        "*leave out fabric*",
    ):
        result.stdout.fnmatch_lines([words])


def test_seeds_repeat_the_tests_that_use_softverbs(project: Project) -> None:
    project.write("""
        def test_other(): pass

        @pytest.mark.rdma(chaos=False)
        def test_calm(rdma):
            assert "SOFTVERBS_CHAOS" not in rdma.env

        @pytest.mark.rdma(chaos="unfenced", seed=7)
        def test_chosen(rdma, request):
            assert rdma.env["SOFTVERBS_CHAOS"] == "unfenced"
            assert request.node.name == f"test_chosen[seed{rdma.env['SOFTVERBS_SEED']}]"

        def test_every_freedom(rdma):
            assert "," in rdma.env["SOFTVERBS_CHAOS"] and rdma.env["SOFTVERBS_SEED"] == "1"
    """)
    result = project.run("--rdma-seeds", "2", "-v")
    result.assert_outcomes(passed=5, failed=1)
    result.stdout.fnmatch_lines(["*test_chosen?seed8? PASSED*", "*freedom?seed2? FAILED*", "*--seed 2"])
    project.run("--rdma-seeds=2", "test_it.py::test_every_freedom[seed2]").assert_outcomes(failed=1)
    assert project.run("--rdma-seeds=-1").ret == pytest.ExitCode.USAGE_ERROR


def test_without_the_flag_or_the_fixture_nothing_happens(project: Project) -> None:
    project.write("""
        @pytest.mark.rdma(adapter="no such")
        def test_it():
            assert [it for it in os.environ if "SOFTVERBS" in it or "PRELOAD" in it] == ["SOFTVERBS_DIR"]
            assert os.listdir(os.environ["SOFTVERBS_DIR"]) == []
            with pytest.raises(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)
    """)
    project.run("--rdma-seeds=3").assert_outcomes(passed=1)
