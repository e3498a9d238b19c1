"""Lists the tests, or runs those in order.json and says how each went. Its files are in its own folder."""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
ORDER = FOLDER / "order.json"

# The plugins that change an order or spread it over processes, and the options that stop each.
IN_ORDER = {"randomly": ["-p", "no:randomly"], "xdist": ["-n0"]}

# A test that leaves these patched is just what is being looked for, and must not break the search.
real_open, real_write, real_close, encode = os.open, os.write, os.close, json.JSONEncoder().encode

outcome: dict[str, str] = {}


def announce(kind: str, fields: dict[str, str]) -> None:
    """Writes a line as libtest does. The file is opened each time, since tests may close descriptors."""
    line = f'{{ "type": "{kind}", {encode(fields)[1:]}\n'
    descriptor = real_open(FOLDER / "events", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    real_write(descriptor, line.encode())
    real_close(descriptor)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.pluginmanager.hasplugin("xdist"):
        config.option.dist, config.option.tx, config.option.numprocesses = "no", [], 0


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None, object, None]:
    yield
    if ORDER.exists():
        by_id = {item.nodeid: item for item in items}
        order, listed = json.loads(ORDER.read_bytes())
        # Each run has an empty cache, with which --lf would let every test through.
        unlisted = sorted(by_id.keys() - listed) if listed and not getattr(config.option, "lf", False) else []
        items[:] = [by_id[test] for test in order + unlisted if test in by_id]
        return
    here = config.invocation_params.dir
    tests = [
        (item.nodeid, os.path.relpath(item.path, here) + "".join(item.nodeid.partition("::")[1:]), str(item.path))
        for item in items
    ]
    in_order = [word for name, words in IN_ORDER.items() if config.pluginmanager.hasplugin(name) for word in words]
    has_cache = config.pluginmanager.hasplugin("cacheprovider")
    collected = {"tests": tests, "paths": config.option.file_or_dir, "in_order": in_order, "has_cache": has_cache}
    (FOLDER / "collected.json").write_text(json.dumps(collected))


def pytest_runtest_logstart(nodeid: str) -> None:
    outcome.update(event="ok", message="")
    announce("test", {"name": nodeid, "event": "started"})


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        outcome.update(event="failed", message=report.longreprtext.encode(errors="replace").decode())
    # An expected failure and a subtest count as skipped too, though their test has run.
    elif (
        report.skipped and outcome["event"] == "ok" and not (hasattr(report, "wasxfail") or hasattr(report, "context"))
    ):
        outcome.update(event="ignored")


def pytest_runtest_logfinish(nodeid: str) -> None:
    announce("test", {"name": nodeid, **outcome})


def pytest_sessionfinish() -> None:
    announce("suite", {"event": "ok"})
