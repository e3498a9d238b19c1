"""Usage: terminal.py COMMAND...

Runs `processes echo`, wrapped in COMMAND, from an interactive shell on a terminal, and types at it as a person would.
"""

import os
import pty
import re
import shlex
import signal
import sys

signal.alarm(60)
pid, terminal = pty.fork()
if pid == 0:
    os.execvpe("bash", ["bash", "--norc", "-i"], {**os.environ, "PS1": "prompt> ", "TERM": "dumb"})

screen = ""


def press(keys, expected):
    global screen
    os.write(terminal, keys.encode())
    while not (found := re.search(expected, screen, re.DOTALL)):
        more = os.read(terminal, 4096).decode()
        print(more, end="", flush=True)
        screen += more
    screen = screen[found.end() :]


press("", "prompt> ")
press(shlex.join(sys.argv[1:]) + "\n", r"ready \d+ tty=1")
press("\x03", r"\^C")
press("hello\n", "line signals=1")
for suspend in ["\x1a", "\x1a", "z\n"]:
    press(suspend, "Stopped.*prompt> ")
    press("fg\n", "processes echo")
    press("hello\n", "line signals=1")
press("\x04", "no findings.*prompt> ")
press("echo status=$?\n", "status=0")
