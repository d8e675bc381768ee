"""The process that commands are forked from. It does once what each would do for itself."""

import gc
import os
import pkgutil
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from importlib import import_module
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

import harness
import scratch
from harness.approval import preflight
from harness.base.digests import sha256_json
from harness.base.disk import write_whole
from harness.base.scanner import Scanner
from harness.cli import main
from harness.pins import collecting, hashing
from harness.pins.arms import runtimes
from harness.records import codec, schema
from harness.views import templating

# Where the real CLIs lie: as npm installs them, and in the store that the tests share.
_CLIS = Path(__file__).parents[1] / ".tools", scratch.folder() / "agents"
# Scripts, and what few commands use: the larger this process, the more each fork costs.
_LEFT_OUT = ("__main__", "swebench_official", "inspect_logs", "renders")
_IMPORTED_LATE = ("genai_prices.data", "jsonschema", "psutil", "regex", "rich.status")
# What these keep in a cache follows from the code alone. Every other cache is emptied.
_PURE = (
    "harness.base.scanner",
    "harness.records",
    "harness.analysis",
    "harness.views",
    "harness.rules",
    "harness.agents",
)


def _import_everything():
    names = [module.name for module in pkgutil.walk_packages(harness.__path__, "harness.")]
    wanted = (*_IMPORTED_LATE, *(name for name in names if not name.endswith(_LEFT_OUT)))
    modules = list(map(import_module, wanted))
    Scanner().hits([b""])  # which loads its rules
    for kind in (*schema.WRITTEN_BY_PEOPLE, *schema.STORED):
        codec.decoder(kind)
    for path in Path(templating.__file__).parent.glob("templates/*.jinja"):
        templating._environment().get_template(path.name)
    return modules


def _caches_in(modules):
    held = (value for module in modules for value in vars(module).values())
    caches = {value for value in held if hasattr(type(value), "cache_clear")}
    return [cache for cache in caches if not cache.__module__.startswith(_PURE)]


def _hash_the_package_once():
    """As it was when it was imported. The tests that edit a copy of it start the real program."""
    own, digests = hashing.Hasher().digests(collecting.PACKAGE), hashing.Hasher.digests
    hashing.Hasher.digests = lambda hasher, path, *more, **named: (
        own if path == collecting.PACKAGE else digests(hasher, path, *more, **named)
    )


def _once_for_a_real_cli(function, path_in):
    """Hashing one, or asking it about itself, takes up to a second, and no test changes it.

    Any other file is read each time, and so is a real CLI by the real program.
    """
    folder = scratch.folder()

    def remembered(first, *rest, **named):
        path = path_in(first)
        if not any(Path(path).resolve().is_relative_to(one.resolve()) for one in _CLIS):
            return function(first, *rest, **named)
        known = folder / sha256_json([str(first), rest, named, hashing.stamp_of(path)])
        if not known.exists():
            write_whole(known, function(first, *rest, **named).encode(), sync=False)
        return known.read_text()

    return remembered


def command(arguments, cwd, env, constants, descriptors):
    """Gives the exit code. The descriptors become its three streams."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    # The old streams remember what kind of file they had.
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.argv = ["harness", *arguments]
    with ExitStack() as patches:
        for name, value in constants.items():
            patches.enter_context(patch(f"harness.{name}", value))
        try:
            main()
        except SystemExit as ended:
            return int(ended.code or 0)
    return 0


def serve(connection):
    """Runs one command after another, until one leaves something that only an exit would end."""
    fresh = _state()
    with suppress(EOFError):
        while True:
            *order, (stdin, stdout, stderr) = connection.recv()
            with open(stdin, "rb") as given, open(stdout, "ab") as out, open(stderr, "ab") as err:
                code = command(*order, [stream.fileno() for stream in (given, out, err)])
            for cache in _CACHES:
                cache.cache_clear()
            gc.collect()
            for thread in set(threading.enumerate()) - {threading.current_thread()}:
                thread.join(0.05)  # it may be on its way out
            # Dask reads its variables once, as it is imported.
            if _state() != fresh or _has_a_child() or "dask" in sys.modules:
                sys.exit(code)
            connection.send(code)


def _state():
    handlers = list(map(signal.getsignal, range(1, signal.NSIG)))
    return threading.active_count(), set(os.listdir("/dev/fd")), handlers


def _has_a_child():
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


_CACHES = _caches_in(_import_everything())
_hash_the_package_once()
hashing.sha256_file = _once_for_a_real_cli(hashing.sha256_file, str)
runtimes.output_of = preflight.output_of = _once_for_a_real_cli(runtimes.output_of, itemgetter(0))
# Or a collection in a command would touch, and so copy, every page of this process.
gc.freeze()
