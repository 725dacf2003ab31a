"""Run trials in a child process, so that a crash or a hang is a result like any other."""

import multiprocessing
import signal
import traceback
from collections import Counter
from typing import NamedTuple

_SECONDS_ALLOWED = 900


class Outcome(NamedTuple):
    tally: Counter
    failure: str = ""
    """Its first line says who failed, before a colon."""

    @property
    def kind(self):
        return self.failure.partition(":")[0].partition(" at ")[0]


def _attempt(run, item):
    signal.alarm(_SECONDS_ALLOWED)
    try:
        return Outcome(run(item))
    except AssertionError as error:
        return Outcome(Counter(), f"{error}\n{traceback.format_exc(-2)}")
    except Exception as error:
        return Outcome(Counter(), f"{type(error).__name__}: {error}\n{traceback.format_exc(-6)}")


def outcomes(run, items):
    """`run(item)` for each item. After a crash, another child goes on with the rest."""

    def serve(rest, sender):
        for item in rest:
            sender.send(_attempt(run, item))

    forking, left = multiprocessing.get_context("fork"), list(items)
    while left:
        receiver, sender = forking.Pipe(duplex=False)
        child = forking.Process(target=serve, args=(left, sender), daemon=True)
        child.start()
        sender.close()
        try:
            while left:
                yield receiver.recv()
                del left[0]
        except EOFError:
            child.join()
            yield Outcome(Counter(), f"crash: {signal.strsignal(-child.exitcode)}")
            del left[0]
        child.join()
