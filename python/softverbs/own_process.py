"""Under --rdma, a test whose marker has options runs in a second pytest process.

A process stays on the fabric, and with the adapters, that it first saw. So the options could not
apply to the process that has run other tests.
"""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from typing import IO, Any

import pytest

from softverbs import judge, marker
from softverbs.command import Error
from softverbs.fabric import Fabric

_VARIABLE = "SOFTVERBS_PYTEST_JOB"
_MAIN = """
import json, sys
sys.path[:] = json.loads(sys.argv.pop(1))
import pytest
sys.exit(pytest.main())
"""


def _names(item: pytest.Item) -> list[str]:
    """Unlike the node id, they do not depend on pytest's arguments."""
    return [node.name for node in item.listchain() if node.path == item.path][1:]


@dataclass(eq=False)
class Job:
    """The test that the second process is to run, and that process's hooks."""

    path: str
    names: list[str]
    options: dict[str, Any]
    basetemp: str | None
    reports: int
    """A descriptor of the file that takes them."""

    @staticmethod
    def of_this_process() -> Job | None:
        text = os.environ.pop(_VARIABLE, None)
        return Job(**json.loads(text)) if text else None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Any:
        """The first process has chosen the test, and presents the result."""
        self._config, config.args = config, [self.path]
        choice = {"numprocesses": 0, "dist": "no", "tx": [], "lf": False, "stepwise": False}
        output = {"xmlpath": None, "usepdb": False, "verbose": -2, "no_summary": True}
        vars(config.option).update(choice, **output, basetemp=self.basetemp)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Any:
        chosen = [item for item in items if _names(item) == self.names]
        yield
        items[:] = chosen[:1]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        with open(self.reports, "ab", closefd=False) as file:
            file.write(pickle.dumps(data))


class Delegator:
    """The hook of the first process."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        is_seeded = hasattr(item, "callspec") and marker.SEED in item.callspec.params
        if not is_seeded and not any(it.args or it.kwargs for it in item.iter_markers("rdma")):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports: list[pytest.TestReport] = []
        messages: list[str] = []
        stop = (KeyboardInterrupt, pytest.exit.Exception)
        run = pytest.CallInfo.from_call(lambda: _run(item, reports, messages), "call", stop)
        # This process has kept for the test the fixtures that it shares with the one before.
        fixtures = item.session._setupstate
        end = pytest.CallInfo.from_call(lambda: fixtures.teardown_exact(nextitem), "teardown", stop)
        if run.excinfo and any(report.when == "call" for report in reports):
            run.when, end = "teardown", run
        elif run.excinfo:
            run.when = "call" if reports else "setup"
            reports.append(pytest.TestReport.from_item_and_call(item, run))
            judge.explain(reports[-1], messages)
        if end.excinfo or reports[-1].when != "teardown":
            reports = [report for report in reports if report.when != "teardown" or report.failed]
            reports.append(pytest.TestReport.from_item_and_call(item, end))
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True


def _run(item: pytest.Item, reports: list[pytest.TestReport], messages: list[str]) -> None:
    """Adds to both lists, however the process ends. It fails if the reports do not tell that ending."""
    config, options = item.config, marker.options(item)
    basetemp = config.getoption("basetemp")
    if basetemp:
        # pytest empties the folder that it is given.
        os.makedirs(basetemp, exist_ok=True)
        basetemp = os.path.abspath(tempfile.mkdtemp(dir=basetemp))
    with tempfile.TemporaryFile() as results, tempfile.TemporaryFile() as output:
        job = Job(str(item.path), _names(item), options, basetemp, results.fileno())
        try:
            fabric = Fabric(**options)
        except Error as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        with fabric:
            try:
                status = fabric.run(
                    [sys.executable, "-c", _MAIN, json.dumps(sys.path), *config.invocation_params.args],
                    cwd=config.invocation_params.dir,
                    env={**os.environ, _VARIABLE: json.dumps(asdict(job), default=str)},
                    pass_fds=[job.reports],
                    stdout=None if config.getoption("capture") == "no" else output,
                    stderr=subprocess.STDOUT,
                ).returncode
            finally:
                reports += _read(item, results)
                news = fabric.report()
                messages += news.messages + ([news.replay] if news.replay else [])
        is_whole = reports and reports[-1].when == "teardown"
        if not is_whole or status != any(report.failed for report in reports):
            output.seek(0)
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            text = output.read().decode(errors="replace")
            pytest.fail(f"the test's own process {ending}\n{text}", pytrace=False)


def _read(item: pytest.Item, file: IO[bytes]) -> list[pytest.TestReport]:
    size, reports = file.seek(0, os.SEEK_END), []
    file.seek(0)
    while file.tell() < size:
        data = {**pickle.load(file), "nodeid": item.nodeid}
        reports.append(item.ihook.pytest_report_from_serializable(config=item.config, data=data))
    return reports
