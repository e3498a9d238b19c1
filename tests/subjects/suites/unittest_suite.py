"""A unittest suite of 200 tests, with fixtures that may run only once. FAULT says what is wrong with it."""

import ctypes
import os
import unittest

FAULT = os.environ.get("FAULT")
STATE = []


def run_function(name, unregisters):
    if FAULT == "leak":
        ctypes.CDLL(os.environ["JIT"]).run_function(name, unregisters)


def once(step):
    assert step not in STATE
    STATE.append(step)


def setUpModule():
    once("module is up")


def tearDownModule():
    once("module is down")


class Plain(unittest.TestCase):
    def test_polluter(self):
        STATE.append("dirty")
        run_function(b"forgotten", False)

    @unittest.expectedFailure
    def test_expected_to_fail(self):
        self.assertTrue(FAULT == "succeeds" and "dirty" in STATE)

    def test_with_a_skipped_part(self):
        with self.subTest():
            self.skipTest("only this part")


for number in range(195):
    setattr(Plain, f"test_{number}", lambda self: self.assertNotIn("module is down", STATE))


class WithFixture(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        once("class is up")
        assert not (FAULT == "set-up" and "dirty" in STATE)
        if FAULT == "skips":
            raise unittest.SkipTest("the whole class")

    @classmethod
    def tearDownClass(cls):
        once("class is down")

    def test_fixtures(self):
        self.assertEqual([step for step in STATE if step != "dirty"], ["module is up", "class is up"])

    def test_victim(self):
        run_function(b"remembered", True)
        with self.subTest():
            self.assertFalse(FAULT == "pair" and "dirty" in STATE, "polluted")
        if FAULT == "exit" and "dirty" in STATE:
            os._exit(0)
