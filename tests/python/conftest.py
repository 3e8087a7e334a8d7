"""Fixtures, and the rules for long and skipped tests."""

import itertools
import os
import signal

import jax
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from hypothesis import settings

import other_targets
import rota
from fleets import Fleet
from helpers import BUILD, steps_of
from serving import Server
from straight_line import kernels_of

os.environ["ROTA_CACHE"] = str(BUILD / "tests/c/cache")  # not the user's own

# A shell's background job starts with Ctrl-C ignored, and so would the tests' children.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("rota", derandomize=True, deadline=None, database=None)
settings.load_profile("rota")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the slow tests")
    parser.addoption("--require-models", action="store_true", help="fail if a download does")
    parser.addoption("--also-for", metavar="TARGET", help="check each export for it as well")


def pytest_configure(config):
    if cpu := config.getoption("--also-for"):
        other_targets.install(cpu)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(
            items=[item for item in items if item.get_closest_marker("long")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A skip fails, unless its reason says that this machine cannot run the test."""
    report = yield
    if report.skipped and "this machine" not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"unexpected skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except LocalEntryNotFoundError:
        if item.config.getoption("--require-models"):
            raise
        pytest.skip("this machine cannot download the model from huggingface.co")


@pytest.fixture
def export(tmp_path):
    """Exports to a fresh path, and returns that. The tests do their own comparing."""
    numbers = itertools.count()

    def run(fn, *args, **options):
        path = tmp_path / f"program{next(numbers)}.rota"
        rota.export(fn, *args, path=path, **{"check": False, **options})
        return path

    return run


@pytest.fixture
def export_module(tmp_path):
    """The same for a module, which is checked."""
    numbers = itertools.count()

    def run(entries, **options):
        path = tmp_path / f"module{next(numbers)}.rota"
        rota.export_module(entries, path=path, **options)
        return path

    return run


@pytest.fixture
def load(export):
    return lambda fn, *args, **options: rota.load(export(fn, *args, **options))


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def written_out(export):
    """Loads a function that must have become one straight-line kernel, but for constants."""

    def run(fn, *args, **options):
        path = export(fn, *args, **options)
        others = [step for step in steps_of(path) if step not in kernels_of(path)]
        assert len(kernels_of(path)) == 1
        assert [step for step in others if step["op"] != "copy" and step.get("inputs", 1)] == []
        return rota.load(path)

    return run


@pytest.fixture
def serve(tmp_path_factory):
    """Starts servers, which share one state directory. Its path is short, for the socket's sake."""
    home, started = tmp_path_factory.mktemp("s"), []

    def start(*arguments, **options):
        started.append(Server(home, *arguments, **options))
        return started[-1]

    start.home = home
    yield start
    for server in started:
        server.stop()


@pytest.fixture
def fleet(tmp_path_factory):
    formed = Fleet(tmp_path_factory.mktemp("f"))
    yield formed
    formed.close()
