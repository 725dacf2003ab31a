"""Cases that could hang or crash, or that change the whole process, run in one of their own."""

import functools
import os
import resource
import signal
import subprocess
import sys
import traceback

_SECONDS_UNTIL_HUNG = 1500 if os.environ.get("AOTGRAD_ALL_ROWS") else 240


def run_alone(function, *args, prefix=(), **environment):
    """Call a module's function in a new interpreter, which prints its stacks if it hangs. Returns when that ends."""
    module, arguments = function.__module__, [str(x) if isinstance(x, os.PathLike) else x for x in args]
    script = (
        f"import faulthandler, inspect; faulthandler.dump_traceback_later({_SECONDS_UNTIL_HUNG}, exit=True)\n"
        f"import {module}; inspect.unwrap({module}.{function.__name__})(*{arguments})\n"
        "faulthandler.cancel_dump_traceback_later()"
    )
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1", "AOTGRAD_NUM_THREADS": "3"}
    command = [*prefix, sys.executable, "-X", "faulthandler", "-c", script]
    options = {"capture_output": True, "text": True, "timeout": _SECONDS_UNTIL_HUNG + 10}
    return subprocess.run(command, env=os.environ | settings | environment, **options)


def alone(test=None, **environment):
    """Make a test run in a new interpreter. Its arguments arrive as literals, and paths as text."""
    if test is None:
        return functools.partial(alone, **environment)

    @functools.wraps(test)
    def in_new_process(**arguments):
        in_order = (arguments[name] for name in test.__code__.co_varnames[: len(arguments)])
        done = run_alone(test, *in_order, **environment)
        print(done.stdout, end="")
        assert done.returncode == 0, done.stderr

    return in_new_process


def in_fork(function, *args):
    """The exit code of a forked child that calls it. That is -SIGALRM if it hangs."""
    sys.stdout.flush()
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        function(*args)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def limit_files(size, on_excess):
    """With `SIG_IGN` a write beyond `size` bytes fails, as on a full disk. With `SIG_DFL` it kills the process."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    signal.signal(signal.SIGXFSZ, on_excess)
