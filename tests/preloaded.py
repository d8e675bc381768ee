"""The process that commands are forked from. It does once what each would do for itself."""

import gc
import os
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import harness
from harness.cli import main
from harness.digests import sha256_file, sha256_json
from harness.freeze import hashing, pins, runtimes
from harness.records import codec, schema
from harness.report import templating
from harness.store.disk import write_whole

TOOLS = os.path.realpath(Path(__file__).parents[1] / ".tools")
# Scripts, and what few commands use: the larger this process, the more each fork costs.
_LEFT_OUT = ("__main__", "swebench_official", "inspect_logs", "renders")
_IMPORTED_LATE = ("genai_prices.data", "jsonschema", "psutil", "regex", "rich.status")


def _warm_up():
    for module in pkgutil.walk_packages(harness.__path__, "harness."):
        if not module.name.endswith(_LEFT_OUT):
            import_module(module.name)
    for name in _IMPORTED_LATE:
        import_module(name)
    for kind in (*schema.WRITTEN_BY_PEOPLE, *schema.STORED):
        codec.decoder(kind)
    for path in Path(templating.__file__).parent.glob("templates/*.jinja"):
        templating._templates(Path(path.stem).suffix).get_template(path.name)
    _hash_the_package_once()
    # Or a collection in a command would touch, and so copy, every page of this process.
    gc.freeze()


def _hash_the_package_once():
    """As it was when it was imported. The tests that edit a copy of it start the real program."""
    own, digests = hashing.Hasher().digests(pins.PACKAGE), hashing.Hasher.digests
    hashing.Hasher.digests = lambda hasher, path, *more, **named: (
        own if path == pins.PACKAGE else digests(hasher, path, *more, **named)
    )


def _once_for_a_real_cli(function, path_in, folder):
    """Hashing one, or asking it for its version, takes up to a second, and no test changes it.

    Any other file is read each time, and so is a real CLI by the real program.
    """

    def remembered(*arguments):
        path = path_in(*arguments)
        if not (path and os.path.realpath(path).startswith(f"{TOOLS}/")):
            return function(*arguments)
        known = Path(folder, sha256_json([function.__name__, hashing.stamp_of(path)]))
        if not known.exists():
            write_whole(known, function(*arguments).encode(), sync=False)
        return known.read_text()

    return remembered


def _asked_for_its_version(argv, _):
    return argv[0] if argv[1:] == ["--version"] else None


def command(arguments, cwd, env, streams, constants, scratch):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    # The streams that were inherited remember what kind of file they had.
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
    hashing.sha256_file = _once_for_a_real_cli(sha256_file, str, scratch)
    runtimes.output_of = _once_for_a_real_cli(runtimes.output_of, _asked_for_its_version, scratch)
    for place, value in constants.items():
        module, _, name = f"harness.{place}".rpartition(".")
        assert hasattr(import_module(module), name), place
        setattr(sys.modules[module], name, value)
    sys.argv = ["harness", *arguments]
    main()


_warm_up()
