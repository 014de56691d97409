"""Spares the tests' Python processes their imports, which take far longer than most of them then run.

After `install()`, a `Popen` of `python -m labwarden ...`, of `python SCRIPT.py` or of a pytest-xdist worker is forked
from an interpreter that has done those imports and nothing else. It is still a process of its own and its caller's
child, with the streams, folder and environment that it was given, so it can be signalled, killed and waited for.

Forks share a hash seed, and cannot show an import that is missing or circular. So a new interpreter still runs anything
else, such as `python -c` or a shell's command; anything given another value of a variable that Python reads as it
starts; and everything in a test marked `cold`, or with LABWARDEN_TEST_COLD=1.
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import inspect
import io
import itertools
import json
import os
import pkgutil
import re
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

_LIBRARIES = """
    anyio._backends._asyncio ase.build ase.calculators.emt ase.optimize cantera cel_expr_python.cel dbos fastapi httpx
    jsonschema matplotlib.backends.backend_agg matplotlib.figure mcp.server.mcpserver numpy openai.resources
    psycopg pydantic_ai.models.openai scipy.stats sklearn.gaussian_process typer.main uvicorn
"""
# Programs, and workflows, which tests load by their paths.
_LEFT_OUT = ("labwarden.__main__", "labwarden.campaigns", "labwarden.runtime.slurm")
_READ_AT_START = re.compile(r"PYTHON.*|LANG|LC_.*|.*_NUM_THREADS")
_XDIST_WORKER = ["-c", "import sys;exec(eval(sys.stdin.readline()))"]
# These start Python in their turn, so each gets a fork of the interpreter as its own.
_PARENTS = (_XDIST_WORKER, ["-m", "labwarden", "mcp"], ["-m", "labwarden", "console"])
_SET_CHILD_SUBREAPER = 36  # prctl(2)
_MESSAGE_BYTES = 200_000
_PIPES = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")

_start_cold = subprocess.Popen._execute_child


def install(line=None):
    """`line` leads to an interpreter that this process has as a child already."""
    if subprocess.Popen._execute_child is _start_cold:
        interpreter = Interpreter(line)
        subprocess.Popen._execute_child = lambda *arguments: interpreter.start(*arguments)


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if _READ_AT_START.fullmatch(name)}


def _program(words):
    return list(itertools.dropwhile(lambda word: word in ("-P", "-u", "-B"), words[1:]))


class Interpreter:
    """The caller's side. The interpreter starts at first use, and ends when this process does."""

    def __init__(self, line):
        self._environment, self._lock = dict(os.environ), threading.Lock()
        self._owner, self._line = os.getpid(), line

    def start(self, popen, *arguments):
        given = inspect.signature(_start_cold).bind(popen, *arguments).arguments
        is_plain = isinstance(given["args"], list | tuple) and not any(
            given[name] for name in ("executable", "preexec_fn", "pass_fds", "shell", "uid")
        )
        words = [os.fsdecode(word) for word in given["args"]] if is_plain else [""]
        environment = os.environ if given["env"] is None else given["env"]
        if not self._can_run(words, environment):
            return _start_cold(popen, *arguments)
        request = {
            "words": words,
            "environment": {name: os.fsdecode(value) for name, value in environment.items()},
            "folder": os.path.abspath(given["cwd"] or "."),
            "session": given["start_new_session"],
            "group": given["process_group"],
        }
        ends = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        popen.pid = self._fork(request, [ours if end == -1 else end for ours, end in enumerate(ends)])
        popen._child_created = True
        return popen._close_pipe_fds(*(given[name] for name in _PIPES))

    def _can_run(self, words, environment):
        if words[0] != sys.executable or os.getpid() != self._owner or os.environ.get("LABWARDEN_TEST_COLD"):
            return False
        program = _program(words)
        is_ours = program[:2] in (["-m", "labwarden"], _XDIST_WORKER) or "".join(program[:1]).endswith(".py")
        # A variable that is left out, as MCP's client leaves out most, stays as the interpreter had it.
        return is_ours and _read_at_start(environment).items() <= _read_at_start(self._environment).items()

    def _fork(self, request, streams):
        prctl = ctypes.CDLL(None).prctl
        with self._lock:
            if self._line is None:
                self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, "-c", "import warm; warm.main()"],
                        stdin=theirs,
                        stdout=subprocess.DEVNULL,
                        env=self._environment,
                        cwd=os.path.dirname(__file__),
                    )
            prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # the process is orphaned at birth, and so becomes our child
            try:
                socket.send_fds(self._line, [json.dumps(request).encode()], streams)
                return int(self._line.recv(20))
            finally:
                prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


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


def main():
    del sys.path[0]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    before = set(os.environ)
    _import_everything()
    gc.freeze()  # or each collection in a fork would copy every page
    gc.enable()
    _serve(socket.socket(fileno=os.dup(0)), {name: os.environ[name] for name in os.environ.keys() - before})


def _serve(line, set_by_imports):
    while (message := socket.recv_fds(line, _MESSAGE_BYTES, 3))[0]:
        request, streams = json.loads(message[0]), message[1]
        born, say_born = os.pipe()
        if not (parent := os.fork()):
            if os.fork():
                os._exit(0)
            line.close()
            program, own_line = _program(request["words"]), None
            if any(program[: len(start)] == start for start in _PARENTS):
                own_line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                if not os.fork():
                    _close(born, say_born, own_line.detach(), *streams)
                    _serve(theirs, set_by_imports)
                theirs.close()
            _become(request, streams, set_by_imports)
            if own_line:
                install(own_line)
            os.write(say_born, str(os.getpid()).encode())
            _close(born, say_born)
            _run(program, safe_path="-P" in request["words"][1:2])
        _close(say_born, *streams)
        os.waitpid(parent, 0)
        line.send(os.read(born, 20))
        _close(born)
    os._exit(0)


def _close(*descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _become(request, streams, set_by_imports):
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
    os.environ.update(set_by_imports | request["environment"])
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


def _run(program, safe_path):
    """Runs the program, and ends as Python does, short of freeing each object."""
    first, main, code = program[0], vars(sys.modules["__main__"]), 0
    if not safe_path:
        sys.path.insert(0, os.getcwd() if first in ("-m", "-c") else os.path.dirname(os.path.realpath(first)))
    sys.argv = [first, *program[2:]] if first in ("-m", "-c") else program
    try:
        if first == "-m":
            runpy._run_module_as_main(program[1])
        elif first == "-c":
            exec(program[1], main)
        else:
            main["__file__"] = os.path.abspath(first)
            exec(compile(Path(first).read_bytes(), main["__file__"], "exec"), main)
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
