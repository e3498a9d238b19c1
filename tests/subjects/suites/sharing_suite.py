"""Tests that pass in every order, unless two runs overlap. SHARED says what they share, and FAULT adds a real fault."""

import fcntl
import os
import socket
import time
import unittest
from pathlib import Path

SHARED, FAULT = os.environ["SHARED"], os.environ["FAULT"]
polluted = False


def stay():
    """Holds what is shared. The very first use lasts until another run has tried too, however busy the machine is."""
    is_first = succeeds(lambda: os.mkdir("used"))
    while is_first and len(list(Path().glob("tried-*"))) < 2:
        time.sleep(0.01)
    time.sleep(0.1)


def succeeds(attempt):
    """It leaves a sign that this run has tried."""
    try:
        attempt()
    except OSError:
        return False
    finally:
        Path(f"tried-{os.getpid()}").touch()
    return True


class Sharing(unittest.TestCase):
    def use(self):
        if SHARED == "file":
            file, text = Path("out.tmp"), str(os.getpid())
            file.write_text(text)
            stay()
            self.assertEqual(file.read_text(), text)
            file.unlink()
        elif SHARED == "socket":
            with socket.socket(socket.AF_UNIX) as server:
                self.assertTrue(succeeds(lambda: server.bind(f"\0{Path.cwd()}")))
                stay()
        elif SHARED == "lock":
            with open("lock", "w") as lock:
                if not succeeds(lambda: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)):
                    os.abort()
                stay()

    def test_a(self):
        global polluted
        polluted = True
        self.use()

    def test_b(self):
        self.use()

    def test_victim(self):
        self.assertFalse(FAULT == "pair" and polluted, "polluted")
        self.assertFalse(FAULT == "once" and succeeds(lambda: os.mkdir("failed")))
