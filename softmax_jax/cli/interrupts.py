"""Ctrl-C ends the command at once, wherever it is.

A `KeyboardInterrupt` would not do. Python drops one that is raised in a garbage collector's
callback, and extension modules turn one into an `ImportError` or a crash. Nothing needs to be
tidied up on the way out, since a run is written so as to survive a kill.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

STATUS = 130
MESSAGE = "\nInterrupted. The same command resumes the run.\n"
_exiting = threading.Lock()


@contextlib.contextmanager
def exiting_at_once() -> Iterator[None]:
    """Exit on Ctrl-C within this block, and afterwards leave the process as it was."""
    taken = _take_signal()
    try:
        yield
    finally:
        if taken:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def exit_at_once_from_now_on() -> None:
    """Exit on Ctrl-C, even while the main thread compiles or waits and so can run no handler."""
    if not _take_signal():
        return
    import socket

    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())

    def wait_for_signal() -> None:
        while number := receiver.recv(1):
            if number[0] == signal.SIGINT:
                _exit()

    threading.Thread(target=wait_for_signal, name="Ctrl-C", daemon=True).start()


def _take_signal() -> bool:
    """Install our handler, unless SIGINT is ignored or has another. Return whether we did."""
    free = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not free or threading.current_thread() is not threading.main_thread():
        return False
    signal.signal(signal.SIGINT, _exit)
    return True


def _exit(*_: object) -> None:
    if _exiting.acquire(blocking=False):  # The handler and the waiting thread may both get here.
        with contextlib.suppress(OSError):
            os.write(2, MESSAGE.encode())
        os._exit(STATUS)
