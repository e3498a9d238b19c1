"""A pytest plugin that lists the tests, or runs those of jitsan's plan and says how each went."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest
from jitsan_files import Found, announce, is_listing, plan, write_listing

if TYPE_CHECKING:
    from pluggy import Result

# Each option that changes an order, spreads it over processes or hides a failure, and the words that stop it.
UNDOING = {
    "numprocesses": ["-n0"],
    "newfirst": ["-p", "no:nfplugin"],
    "failedfirst": ["-p", "no:lfplugin"],
    "random_order_enabled": ["--random-order-bucket=none"],
    "reruns": ["--reruns=0"],
}

# The places that pytest-order has names for.
ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"]
RANKS = {"last": -1, **{name: rank for rank, name in enumerate(ORDINALS)}}
RANKS.update({f"{name}_to_last": -1 - rank for rank, name in enumerate(ORDINALS)})

details: dict[str, object] = {}
# Each item's place in the order of collection, before any plugin has changed that.
places: dict[pytest.Item, int] = {}
names: dict[pytest.Item, str] = {}
# The reports on the test that is running, from every attempt at it.
made: list[pytest.TestReport] = []
logged: list[pytest.TestReport] = []


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    option, plugins = config.option, config.pluginmanager
    plain = [word for name, words in UNDOING.items() if getattr(option, name, None) for word in words]
    plain += ["--force-reruns=0"] if hasattr(option, "force_reruns") else []
    plain += ["-p", "no:flaky"] if plugins.hasplugin("flaky") else []
    details.update(paths=option.file_or_dir, plain_options=plain, has_cache=plugins.hasplugin("cacheprovider"))
    details.update(forks=getattr(option, "forked", False), picks_seed=getattr(option, "randomly_seed", "") == "default")
    if plugins.hasplugin("xdist"):
        option.dist, option.tx, option.numprocesses = "no", [], 0


def pytest_itemcollected(item: pytest.Item) -> None:
    places[item] = len(places)


def without_parameters(test: str) -> str:
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


def describe(items: list[pytest.Item]) -> list[Found]:
    counts, found = Counter(item.nodeid for item in places), []
    for item in items:
        path = os.path.relpath(item.path, item.config.invocation_params.dir)
        argument = path + "".join(item.nodeid.partition("::")[1:])
        # Outside the root folder, the ids of different files can be the same.
        name = argument if counts[item.nodeid] > 1 else item.nodeid
        found.append(Found(name, without_parameters(name), argument, without_parameters(argument), str(item.path)))
    return found


def rank(item: pytest.Item) -> int | None:
    """The place that the marks of pytest-order or pytest-ordering give to an item."""
    for mark in item.iter_markers():
        if mark.name in ("order", "run"):
            index = mark.args[0] if mark.args else mark.kwargs.get("index", mark.kwargs.get("order"))
            if isinstance(index, (int, str)):
                return RANKS.get(index) if isinstance(index, str) else index
    return None


def labelled(item: pytest.Item, mark_name: str, keyword: str, items: list[pytest.Item]) -> Iterator[int]:
    """The indices of the items that one keyword of an item's marks names. The nearest of a name are meant."""
    for mark in item.iter_markers(mark_name):
        labels = mark.kwargs.get(keyword) or []
        for label in [labels] if isinstance(labels, str) else labels:
            pattern = re.compile(rf"(^|/|::){re.escape(str(label))}($|::|\[)")
            found = [
                index
                for index, other in enumerate(items)
                if pattern.search(other.nodeid) or any(it.kwargs.get("name") == label for it in other.own_markers)
            ]
            siblings = [index for index in found if items[index].parent is item.parent]
            yield from siblings or [index for index in found if items[index].path == item.path] or found


def list_tests(config: pytest.Config, items: list[pytest.Item]) -> None:
    tests = describe(items)
    for index, item in enumerate(items):
        tests[index].rank = rank(item)
        for mark_name, keyword in [("order", "after"), ("dependency", "depends"), ("depends", "on")]:
            tests[index].after += labelled(item, mark_name, keyword, items)
        for later in labelled(item, "order", "before", items):
            tests[later].after.append(index)
    if hasattr(config.option, "randomly_seed") and config.pluginmanager.hasplugin("randomly"):
        details.update(randomly={"users_seed": None if details["picks_seed"] else str(config.option.randomly_seed)})
    write_listing(tests, details)


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, None]:
    """This comes after every hook with which a plugin or a conftest.py orders the tests."""
    items = sorted(session.items, key=lambda item: places.get(item, len(places)))
    if is_listing():
        list_tests(session.config, items)
    else:
        # Each run has an empty cache, with which these options let every test through.
        uses_cache = any(getattr(session.config.option, name, False) for name in ("lf", "stepwise"))
        planned = plan(describe(items), runs_unlisted=not uses_cache)
        names.update((items[index], name) for name, index in planned)
        session.items[:] = [items[index] for _, index in planned]
        session.testscollected = len(planned)
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Result[object], None]:
    name = names.get(item, item.nodeid)
    made.clear()
    logged.clear()
    announce("test", name=name, event="started")
    # With pytest.exit, a test ends the session and has no end of its own.
    if (yield).excinfo is not None:
        return
    failed = [report for report in logged + made if report.failed or str(report.outcome) == "rerun"]
    # An expected failure and a subtest count as skipped too, though their test has run.
    skipped = [it for it in logged if it.skipped and not (hasattr(it, "wasxfail") or hasattr(it, "context"))]
    event = "failed" if failed else "ignored" if skipped or not logged else "ok"
    announce("test", name=name, event=event, message=failed[0].longreprtext if failed else "")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, Result[pytest.TestReport], None]:
    """A plugin that retries a test may never log the attempt that failed."""
    result = yield
    if result.excinfo is None:
        made.append(result.get_result())


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """A plugin that forks makes its reports in another process."""
    logged.append(report)


def pytest_sessionfinish() -> None:
    announce("suite", event="ok")
