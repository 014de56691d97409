"""Spares the tests' Python processes their imports, which take far longer than most of them then run.

After `install()`, a `Popen` of `python -m labwarden ...` or `python SCRIPT.py` is forked from an interpreter that has
done those imports and nothing else. It is still a process of its own and a child of its caller, with the streams, folder
and environment that it was given, so it can be signalled, killed and waited for.

What only a new interpreter would show still gets one: any option of Python's own, such as -c; any change to a variable
that it reads as it starts, such as PYTHONHASHSEED; and everything in a test marked `cold`, or with
LABWARDEN_TEST_COLD=1.
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import inspect
import io
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time

_LIBRARIES = """
    dbos fastapi jsonschema matplotlib.figure mcp numpy psycopg pydantic_ai.models.openai scipy.stats
    sklearn.gaussian_process uvicorn
"""
# These do something as they load, or are programs.
_LEFT_OUT = ("labwarden.__main__", "labwarden.campaigns", "labwarden.runtime.slurm")
_READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_", "OMP_", "OPENBLAS_")
_SET_CHILD_SUBREAPER = 36  # prctl(2)
_MESSAGE_BYTES = 200_000


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


class Interpreter:
    """The tests' side. The interpreter starts at first use, and ends when this process does."""

    def __init__(self):
        self._environment, self._lock = dict(os.environ), threading.Lock()
        self._owner, self._line = os.getpid(), None

    def can_run(self, words, environment):
        if words[0] != sys.executable or os.getpid() != self._owner or os.environ.get("LABWARDEN_TEST_COLD"):
            return False
        program = words[2:] if words[1:2] == ["-P"] else words[1:]
        is_ours = program[:2] == ["-m", "labwarden"] or "".join(program[:1]).endswith(".py")
        return is_ours and _read_at_start(environment) == _read_at_start(self._environment)

    def fork(self, request, streams):
        """Gives the new process's id."""
        prctl = ctypes.CDLL(None).prctl
        with self._lock:
            if self._line is None:
                self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    command = [sys.executable, "-P", "-c", f"import runpy; runpy.run_path({__file__!r})['serve']()"]
                    self._process = subprocess.Popen(
                        command, stdin=theirs, stdout=subprocess.DEVNULL, env=self._environment, cwd="/"
                    )
            prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # the process is orphaned at birth, and so becomes our child
            try:
                socket.send_fds(self._line, [json.dumps(request).encode()], streams)
                return int(self._line.recv(20))
            finally:
                prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def install():
    interpreter, start_cold = Interpreter(), subprocess.Popen._execute_child
    signature = inspect.signature(start_cold)

    def start(popen, *arguments):
        given = signature.bind(popen, *arguments).arguments
        is_plain = isinstance(given["args"], list | tuple) and not any(
            given[name] for name in ("executable", "preexec_fn", "pass_fds", "shell", "uid")
        )
        words = [os.fsdecode(word) for word in given["args"]] if is_plain else [""]
        environment = dict(os.environ if given["env"] is None else given["env"])
        if not interpreter.can_run(words, environment):
            return start_cold(popen, *arguments)
        request = {
            "words": words[1:],
            "environment": {name: os.fsdecode(value) for name, value in environment.items()},
            "folder": os.path.abspath(given["cwd"] or "."),
            "session": given["start_new_session"],
            "group": given["process_group"],
        }
        ends = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        popen.pid = interpreter.fork(request, [ours if end == -1 else end for ours, end in enumerate(ends)])
        popen._child_created = True
        pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        return popen._close_pipe_fds(*(given[name] for name in pipes))

    subprocess.Popen._execute_child = start


def _import_everything():
    import labwarden
    from labwarden.values.units import convert

    def import_within(package):
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if not found.name.startswith(_LEFT_OUT):
                module = importlib.import_module(found.name)
                if found.ispkg:
                    import_within(module)

    import_within(labwarden)
    for name in _LIBRARIES.split():
        importlib.import_module(name)
    convert(1, "°C", "K")


def serve():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    _import_everything()
    gc.freeze()  # or each collection in a fork would copy every page
    gc.enable()
    line = socket.socket(fileno=os.dup(0))
    while (message := socket.recv_fds(line, _MESSAGE_BYTES, 3))[0]:
        request, streams = json.loads(message[0]), message[1]
        born, say_born = os.pipe()
        if not (parent := os.fork()):
            if os.fork():
                os._exit(0)
            line.close()
            _become(request, streams)
            os.write(say_born, str(os.getpid()).encode())
            for end in (born, say_born):
                os.close(end)
            _run(request["words"])
        for end in (say_born, *streams):
            os.close(end)
        os.waitpid(parent, 0)
        line.send(os.read(born, 20))
        os.close(born)
    os._exit(0)


def _become(request, streams):
    """Takes on all that a new process would have been given."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if request["session"]:
        os.setsid()
    elif request["group"] >= 0:
        os.setpgid(0, request["group"])
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    time.tzset()
    tempfile.tempdir = None
    sys.modules["numpy"].random.seed()
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old, unbuffered = getattr(sys, name), number > 0 and bool(os.environ.get("PYTHONUNBUFFERED"))
        binary = open(number, "wb" if number else "rb", 0 if unbuffered else -1, closefd=False)  # noqa: SIM115
        by_line = not unbuffered and (name == "stderr" or binary.isatty())
        new = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line, unbuffered)
        for alias in (name, f"__{name}__"):
            setattr(sys, alias, new)


def _run(words):
    """Runs the program, and ends as Python does, short of freeing each object."""
    if words[0] == "-P":
        words = words[1:]
    else:
        sys.path.insert(0, os.getcwd() if words[0] == "-m" else os.path.dirname(os.path.realpath(words[0])))
    code = 0
    try:
        if words[0] == "-m":
            sys.argv = ["-m", *words[2:]]
            runpy._run_module_as_main(words[1])
        else:
            sys.argv, main = words, vars(sys.modules["__main__"])
            main["__file__"] = os.path.abspath(words[0])
            with open(words[0], "rb") as script:
                program = compile(script.read(), main["__file__"], "exec")
            exec(program, main)
    except SystemExit as ended:
        code = ended.code or 0
        if not isinstance(code, int):
            code = print(code, file=sys.stderr) or 1
    except BaseException as error:
        sys.excepthook(*sys.exc_info())
        code = -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
    if code < 0:
        signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)
