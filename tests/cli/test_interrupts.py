"""Ctrl-C ends a command at once, wherever it is."""

import pytest

# Each is a place where a KeyboardInterrupt would be lost, or would have to wait.
MOMENTS = {
    "a callback of the garbage collector": "gc.callbacks.append(interrupt); gc.collect()",
    "a weak reference's callback": "reference = weakref.ref(set(), interrupt)",
    "an import that hides its cause": "\n    ".join(
        ["try: interrupt()", "except BaseException: raise ImportError('initialization failed')"]
    ),
    "a long call into a library": (
        "threading.Timer(0.2, interrupt).start(); hashlib.pbkdf2_hmac('sha1', b'', b'', 2**30)"
    ),
}
PREAMBLE = """
import gc, hashlib, os, signal, sys, threading, weakref
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(*_):
    os.kill(os.getpid(), signal.SIGINT)
    sum(range(1000))
"""


def assert_interrupted(process):
    errors = process.communicate(timeout=20)[1]
    assert (process.returncode, errors.strip()) == (
        130,
        "Interrupted. The same command resumes the run.",
    )


@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_ends_a_command_during(moment, spawn):
    code = f"""{PREAMBLE}
from softmax_jax.cli import main, training
def train(*_):
    {MOMENTS[moment]}
training.train = train
main()
"""
    assert_interrupted(spawn("-c", code, "fit", "digits"))


def test_ctrl_c_ends_a_command_that_is_still_being_imported(spawn):
    code = f"""{PREAMBLE}
sys.addaudithook(lambda event, what: event == "import" and what[0] == "click" and interrupt())
from softmax_jax.cli import main
"""
    assert_interrupted(spawn("-c", code))


def test_importing_the_command_leaves_ctrl_c_alone(spawn):
    code = f"""{PREAMBLE}
import softmax_jax.cli
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert spawn("-c", code).communicate()[0] == "True\n"
