"""The pytest plugin: the `rdma` fixture and marker, `--rdma-seeds`, and the reports."""

from __future__ import annotations

import argparse
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from softverbs import judge, marker
from softverbs.command import Error
from softverbs.fabric import Fabric


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seeds")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("softverbs", "RDMA without the hardware")
    group.addoption("--rdma", action="store_true", help="Put the test process itself on softverbs")
    group.addoption(
        "--rdma-seeds",
        type=_count,
        default=0,
        metavar="N",
        help="Repeat each test that has the rdma fixture or marker under N seeds of chaos",
    )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    """This comes before output is captured, and before a conftest.py can load libibverbs."""
    if early_config.known_args_namespace.rdma:
        from softverbs import own_process, session

        job = own_process.Job.of_this_process()
        session.enter(early_config, job.options if job else {})
        if job:
            early_config.stash[judge.FABRIC].share_messages()
        for plugin in (session, job or own_process.Delegator()):
            early_config.pluginmanager.register(plugin)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "rdma(adapter=..., link=..., devices=..., chaos=..., strict=..., ...): "
        "the options of `softverbs run` for this test's fabric",
    )
    config.pluginmanager.register(judge)
    if config.getoption("rdma") and judge.FABRIC not in config.stash:
        raise pytest.UsageError("--rdma needs the softverbs plugin to load before any conftest.py")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    count = metafunc.config.getoption("rdma_seeds")
    if not count:
        return
    test = metafunc.definition
    is_marked = metafunc.config.getoption("rdma") and test.get_closest_marker("rdma")
    options = marker.options(test)
    if (is_marked or marker.SEED in metafunc.fixturenames) and options.get("chaos") is not False:
        if marker.SEED not in metafunc.fixturenames:
            metafunc.fixturenames.append(marker.SEED)
        first = int(options.get("seed", 1))
        metafunc.parametrize(marker.SEED, range(first, first + count), ids="seed{}".format)


@pytest.fixture
def _rdma_seed() -> None:
    """What --rdma-seeds varies."""


@pytest.fixture
def rdma(request: pytest.FixtureRequest, _rdma_seed: int | None) -> Iterator[Fabric]:
    """A private fabric for this test, with run(), popen(), env, add_fault() and status()."""
    test = request.node
    # Under --rdma, the test's programs must meet the test process.
    whole = request.config.stash.get(judge.FABRIC, None)
    try:
        fabric = Fabric(whole) if whole else Fabric(**marker.options(test))
    except Error as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with fabric:
        test.stash[judge.FABRIC] = fabric
        yield fabric
        try:
            judge.check(test)
        finally:
            del test.stash[judge.FABRIC]
