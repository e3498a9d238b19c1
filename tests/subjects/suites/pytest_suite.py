"""A pytest suite of SIZE tests (40 by default). With POLLUTER set, that one breaks test_victim."""

import os

import pytest

STATE = []
ODD = "a b 'c\" [d] <&> é日本"


def pytest_runs_are_counted():
    with open(os.environ.get("RUN_LOG", os.devnull), "a") as log:
        log.write("run\n")


@pytest.fixture(scope="session", autouse=True)
def once():
    pytest_runs_are_counted()


@pytest.mark.parametrize("number", range(int(os.environ.get("SIZE", "40")) - 2))
def test_plain(number):
    if os.environ.get("POLLUTER") == str(number):
        STATE.append(number)


class TestÜbung:
    @pytest.mark.parametrize("text", [ODD])
    def test_odd(self, text):
        if os.environ.get("POLLUTER") == "odd":
            STATE.append(text)


def test_victim():
    assert not STATE, "\x1b[31mpolluted"
