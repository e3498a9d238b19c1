"""Has a fork wait until no other thread is in the library, whose locks the child would otherwise find held for good."""

import os
import threading


class _Gate:
    """Any number of threads may be inside it. One that is inside, or is forking, may always enter again.

    That matters because the garbage collector may drop an engine at any moment.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: list[int] = []
        self._forking: list[int] = []
        # These are needed while the interpreter shuts down, when a module's names may have gone.
        self._this_thread = threading.get_ident
        os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._open_in_child)

    def __enter__(self) -> None:
        me = self._this_thread()
        with self._changed:
            self._changed.wait_for(lambda: not self._forking or me in self._inside or me in self._forking)
            self._inside.append(me)

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside.remove(self._this_thread())
            self._changed.notify_all()

    def _close(self) -> None:
        me = self._this_thread()
        self._changed.acquire()
        self._forking.append(me)
        self._changed.wait_for(lambda: all(thread in self._forking for thread in self._inside))

    def _open(self) -> None:
        self._forking.remove(self._this_thread())
        self._changed.notify_all()
        self._changed.release()

    def _open_in_child(self) -> None:
        me = self._this_thread()
        self._changed, self._forking = threading.Condition(), []
        self._inside = [thread for thread in self._inside if thread == me]


no_fork = _Gate()
