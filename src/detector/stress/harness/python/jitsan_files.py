"""The files through which jitsan says which tests to run, and hears how each went. They are in this module's folder."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

FOLDER = Path(__file__).parent
PLAN = FOLDER / "plan.json"
EVENTS = str(FOLDER / "events")
PROCESS = os.getpid()

# A test that leaves these patched is just what is being looked for, and must not break the search.
real_open, real_write, real_close, real_getpid = os.open, os.write, os.close, os.getpid
encode = json.JSONEncoder().encode


@dataclass
class Found:
    """A test that the harness has found."""

    id: str
    # The function or the class that it comes from. That is the same in every process, though the id may not be.
    family: str
    # The words with which the harness's own command runs it, and its whole family.
    argument: str | None
    family_argument: str | None
    file: str | None
    # These are the fields of `Placement` in order.rs.
    groups: list[str] = field(default_factory=list)
    rank: int | None = None
    after: list[int] = field(default_factory=list)


def is_listing() -> bool:
    return not PLAN.exists()


def number_repeats(tests: Sequence[Found]) -> None:
    """Makes the ids distinct."""
    counts: Counter[str] = Counter()
    for test in tests:
        counts[test.id] += 1
        if counts[test.id] > 1:
            test.id += f" #{counts[test.id]}"


def write_listing(tests: Sequence[Found], details: Mapping[str, object]) -> None:
    number_repeats(tests)
    (FOLDER / "collected.json").write_text(encode({"tests": [asdict(test) for test in tests], "details": details}))


def plan(tests: Sequence[Found], runs_unlisted: bool = True) -> list[tuple[str, int]]:
    """Gives the tests to run, in order, each as the name that jitsan knows it by and its index in `tests`."""
    number_repeats(tests)
    order, listed = json.loads(PLAN.read_bytes())
    indices = {test.id: index for index, test in enumerate(tests)}
    named = {name: indices.pop(name) for name, _ in listed if name in indices}

    # The others have other ids in this process. Within a family they come in the same order as they were listed.
    unnamed: defaultdict[str, deque[int]] = defaultdict(deque)
    for index in indices.values():
        unnamed[tests[index].family].append(index)
    for name, family in listed:
        if name not in named and unnamed[family]:
            named[name] = unnamed[family].popleft()

    # A test that was never listed runs too, so that jitsan hears of it.
    unlisted = [(tests[index].id, index) for rest in unnamed.values() for index in rest if runs_unlisted]
    return [(name, named[name]) for name in order if name in named] + unlisted


def announce(kind: str, **fields: str) -> None:
    """Writes a line as libtest does. The file is opened each time, since tests may close descriptors."""
    # A child that a test has forked may return into the harness.
    if real_getpid() == PROCESS:
        text = {name: value.encode(errors="replace").decode() for name, value in fields.items()}
        descriptor = real_open(EVENTS, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        real_write(descriptor, f'{{ "type": "{kind}", {encode(text)[1:]}\n'.encode())
        real_close(descriptor)
