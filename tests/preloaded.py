"""The process that commands are forked from. It does once what each would do for itself."""

import gc
import os
import pkgutil
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import harness
from harness.cli import main
from harness.digests import sha256_file
from harness.freeze import hashing
from harness.records import codec, schema
from harness.report import templating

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
    # Or a collection in a command would touch, and so copy, every page of this process.
    gc.freeze()


def _hash_real_clis_once(digests):
    """Each is hundreds of megabytes that no test changes. Every other file is read each time."""

    def digest_of(path):
        if not os.path.realpath(path).startswith(f"{TOOLS}/"):
            return sha256_file(path)
        known = Path(digests, "-".join(map(str, hashing.stamp_of(path))))
        if not known.is_symlink():
            # A link is made in one step, so no other command can find half of it.
            with suppress(FileExistsError):
                known.symlink_to(sha256_file(path))
        return os.readlink(known)

    hashing.sha256_file = digest_of


def command(arguments, cwd, env, streams, digests):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, stream in enumerate(streams, 1):
        os.dup2(stream.fileno(), number)
        stream.close()
    # The streams that were inherited remember what kind of file they had.
    sys.stdout = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
    _hash_real_clis_once(digests)
    sys.argv = ["harness", *arguments]
    main()


_warm_up()
