"""Hooks that fail a test for what its fabric reports, and put that in the test's report."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import pytest

from softverbs import marker
from softverbs.fabric import Fabric

FABRIC = pytest.StashKey[Fabric]()
"""A test has one while it has the fixture, and the configuration has one under --rdma."""


@dataclass
class _Record:
    """What has been heard during one test."""

    messages: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    unfired: list[str] = field(default_factory=list)
    replay: list[str] = field(default_factory=list)


_RECORD = pytest.StashKey[_Record]()


def _listen(item: pytest.Item) -> _Record | None:
    fabric = item.stash.get(FABRIC, None) or item.config.stash.get(FABRIC, None)
    if fabric:
        news, record = fabric.report(), item.stash.setdefault(_RECORD, _Record())
        record.messages += news.messages
        record.findings += news.findings
        record.unfired, record.replay = news.unfired, [news.replay] if news.replay else []
    return item.stash.get(_RECORD, None)


def check(item: pytest.Item, *, rules: bool = False) -> None:
    """Fails the test for new findings, and with `rules` for a rule that has not fired."""
    if record := _listen(item):
        reasons = record.findings + (record.unfired if rules else [])
        record.findings = []
        if reasons:
            pytest.fail("\n".join(reasons), pytrace=False)


def explain(report: pytest.TestReport, lines: list[str]) -> None:
    """Adds the section `softverbs` to the report of a failure."""
    if not (report.failed and lines):
        return
    if add_section := getattr(report.longrepr, "addsection", None):
        # Unlike captured output, this always shows, and is in JUnit's XML too.
        add_section("softverbs", "\n".join(lines))
    else:
        report.sections.append(("softverbs", "\n".join(lines)))


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """This is reached only if the test itself has passed."""
    check(item, rules=FABRIC in item.stash or "fault" in marker.options(item))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    check(item)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    report = (yield).get_result()
    record = _listen(item) if call.excinfo or report.failed else None
    if record:
        # The test does not fail a second time for these.
        record.findings = []
        explain(report, record.messages + record.replay)
    if call.when == "teardown" and _RECORD in item.stash:
        del item.stash[_RECORD]
