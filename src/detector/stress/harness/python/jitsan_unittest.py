"""Takes the place of `python -m unittest`: lists the tests, or runs those of jitsan's plan and says how each went."""

from __future__ import annotations

import os
import sys
import unittest
from collections.abc import Iterator

from jitsan_files import Found, announce, is_listing, plan, write_listing


def flatten(test: unittest.TestCase | unittest.TestSuite) -> Iterator[unittest.TestCase]:
    if isinstance(test, unittest.BaseTestSuite):
        for part in test:
            yield from flatten(part)
    else:
        yield test


def describe(test: unittest.TestCase) -> Found:
    kind = type(test)
    module, family = sys.modules.get(kind.__module__), f"{kind.__module__}.{kind.__qualname__}"
    # unittest cannot load a test by its id if it is a doctest, or if its class was made on the fly.
    has_name = getattr(module, kind.__qualname__, None) is kind and test.id().rpartition(".")[0] == family
    argument, family_argument = (test.id(), family) if has_name else (None, None)
    found = Found(test.id(), family, argument, family_argument, getattr(module, "__file__", None))

    # A fixture runs again each time that the order comes back to its class or module, and may not expect that.
    if hasattr(module, "setUpModule") or hasattr(module, "tearDownModule"):
        found.groups.append(kind.__module__)
    own_bases = [base for base in kind.__mro__ if base is not unittest.TestCase]
    if any("setUpClass" in vars(base) or "tearDownClass" in vars(base) for base in own_bases):
        found.groups.append(family)
    return found


class Result(unittest.TextTestResult):
    """Announces each test under the name that its suite has given it."""

    name = ""
    has_started = False
    # How many entries each list had when it was last looked at.
    seen = (0, 0, 0, 0)

    def startTest(self, test: unittest.TestCase) -> None:
        self.announce_start()
        super().startTest(test)

    def announce_start(self) -> None:
        if not self.has_started:
            announce("test", name=self.name, event="started")
        self.has_started = True

    def end_turn(self, test: unittest.TestCase | None) -> None:
        """Announces what has happened since the last call: to a test, and to any fixtures ahead of it."""
        errors, failures, successes, skips = self.seen
        self.seen = (len(self.errors), len(self.failures), len(self.unexpectedSuccesses), len(self.skipped))
        messages = ["it was expected to fail"] * (len(self.unexpectedSuccesses) - successes)
        for source, message in self.errors[errors:] + self.failures[failures:]:
            if isinstance(source, unittest.TestCase):
                messages.append(message)
            else:
                announce("fixture", fixture=str(source))
        if test is not None:
            # A test whose fixture has failed or was skipped never starts.
            is_skipped = not self.has_started or any(source is test for source, _ in self.skipped[skips:])
            self.announce_start()
            event = "failed" if messages else "ignored" if is_skipped else "ok"
            announce("test", name=self.name, event=event, message="\n".join(messages))


class Suite(unittest.TestSuite):
    """The planned tests. Its base class runs the class and module fixtures wherever the order calls for them."""

    def __init__(self, tests: list[unittest.TestCase]) -> None:
        planned = plan([describe(test) for test in tests])
        super().__init__(tests[index] for _, index in planned)
        self.names = [name for name, _ in planned]

    def run(self, result: unittest.TestResult, debug: bool = False) -> unittest.TestResult:
        assert isinstance(result, Result)
        self.result = result
        super().run(result, debug)
        result.end_turn(None)
        announce("suite", event="ok")
        return result

    def __iter__(self) -> Iterator[unittest.TestCase | unittest.TestSuite]:
        for name, test in zip(self.names, super().__iter__()):
            self.result.name, self.result.has_started = name, False
            yield test
            self.result.end_turn(test if isinstance(test, unittest.TestCase) else None)


class Runner(unittest.TextTestRunner):
    def _makeResult(self) -> Result:
        return Result(self.stream, self.descriptions, self.verbosity)


class Program(unittest.TestProgram):
    test: unittest.TestSuite

    def runTests(self) -> None:
        if not is_listing():
            self.test = Suite(list(flatten(self.test)))
            super().runTests()
        elif unittest.defaultTestLoader.errors:
            sys.exit("\n".join(map(str, unittest.defaultTestLoader.errors)))
        else:
            # Discovery puts the top folder ahead of those that Python started with.
            paths = [os.path.relpath(path) for path in sys.path if path not in FIRST_PATHS]
            details = {"options": ["--buffer"] if self.buffer else [], "paths": paths}
            write_listing([describe(test) for test in flatten(self.test)], details)


FIRST_PATHS = list(sys.path)

if __name__ == "__main__":
    Program(module=None, argv=["python -m unittest", *sys.argv[1:]], testRunner=Runner)
