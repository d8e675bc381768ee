"""What the commands share: options, printing and exit codes."""

import errno
import json
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import click

from harness.base.errors import BlockedError, HarnessError, InputError
from harness.base.words import UNSEEN, without_colours

if TYPE_CHECKING:
    from harness.integrity.keys import Key
    from harness.integrity.layout import Layout

# An agent's text must not move the cursor, set the title or reorder what is on the screen.
_CONTROL = re.compile(rf"[\x00-\x1f\x7f-\x9f\u2028\u2029{UNSEEN}]")


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    BLOCKED = 3
    PARTIAL = 4
    NOT_MET = 5
    INTERRUPTED = 130


def _remember_json(ctx: click.Context, _: click.Parameter, value: bool) -> None:
    ctx.meta["json"] = value


PATH = click.Path(path_type=Path)
json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=_remember_json,
    help="Print one JSON object.",
)
key_option = click.option(
    "--key", "key_file", type=PATH, metavar="FILE", help="The OpenSSH Ed25519 key to sign with."
)
runs_argument = click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
withheld_option = click.option(
    "--allow-withheld", is_flag=True, help="Accept an export that withholds files."
)

plan_argument = click.argument(
    "plan", type=PATH, callback=lambda _, __, plan: Path(os.path.abspath(plan))
)


def trust_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that say whom to trust. The command gets them as `trusted`."""

    @click.option(
        "--signers",
        type=PATH,
        metavar="FILE",
        help="The trusted keys. [default: plans/allowed_signers]",
    )
    @click.option(
        "--fingerprint",
        "fingerprints",
        multiple=True,
        metavar="SHA256:…",
        help="Trust only the key with this fingerprint. It can be given several times.",
    )
    @click.option(
        "--roots",
        type=PATH,
        metavar="FILE",
        help="The trusted time authorities. [default: plans/tsa.pem]",
    )
    @wraps(command)
    def with_trusted(**options: Any) -> None:
        from harness.integrity.policy import Trusted

        named = {name: options.pop(name) for name in ("signers", "fingerprints", "roots")}
        command(trusted=Trusted(**named), **options)

    return with_trusted


def project(plan: Path | None = None) -> "Layout":
    """The current folder; or, where that is no project, the one whose `plans/` holds the plan."""
    from harness.integrity.layout import Layout

    root = Path.cwd()
    if plan and plan.parent.name == "plans" and not (root / "plans").is_dir():
        root = plan.parent.parent.resolve()
    return Layout(root, root)


def load_key(given: Path | None) -> "Key":
    from harness.integrity.keys import Key, key_path

    return Key.load(key_path(given))


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def printable(value: object) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def say(line: str = "") -> None:
    """A line of the result, for a person."""
    if not wants_json():
        _print(printable(line))


def say_text(lines: Iterable[str]) -> None:
    """Lines of a file or a program's output. They keep their tabs, and lose their colours."""
    if not wants_json():
        plain = (without_colours(line).removesuffix("\r") for line in lines)
        _print("\n".join("\t".join(map(printable, line.split("\t"))) for line in plain))


def _print(line: str) -> None:
    try:
        click.echo(line)
    except OSError as error:
        discard(sys.stdout)
        # Under `| head`, or with its terminal closed, the exit code is still the command's own.
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise


def discard(stream: TextIO) -> None:
    """Or Python would try the unsent text again as it ends, and then exit 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def tell(line: str = "") -> None:
    """A line beside the result."""
    with suppress(OSError):  # a closed terminal must not end a run
        click.echo(printable(line), err=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell(f"warning: {warning}")


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def get_consent(
    screen: Iterable[tuple[str, str]],
    write: Callable[[str], None],
    *,
    yes: bool,
    question: str = "Approve?",
) -> None:
    last = None
    for label, text in screen:
        heading = "" if label == last else label
        for line in textwrap.wrap(text, 84, break_on_hyphens=False, break_long_words=False):
            write(f"{heading:<14} {line}")
            heading, last = "", label
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError("there is no terminal to ask on, so nothing was approved; pass --yes")
    if not click.confirm(question, err=True):
        raise BlockedError("not approved")


def finish(code: Exit, *records: object, **fields: object) -> NoReturn:
    """End the command. With --json, the records' fields and these make up the one object."""
    if wants_json():
        merged: dict[str, Any] = {"ok": code == Exit.DONE}
        for part in (*records, fields):
            merged |= _for_json(part)
        _print(json.dumps(merged))
    raise click.exceptions.Exit(code)


def fail(ctx: click.Context, status: Exit, word: str, error: HarnessError) -> NoReturn:
    message = str(error)
    # What follows a blank line is there to be copied, so nothing is put before it.
    problems, blank, to_copy = message.partition("\n\n")
    for line in problems.split("\n"):
        tell(f"{word}: {line}")
    for line in ["", *to_copy.split("\n")] if blank else []:
        tell(line)
    if ctx.meta.get("json"):
        _print(json.dumps({"ok": False, "error": message, "code": error.code}))
    raise click.exceptions.Exit(status)


def _for_json(value: Any) -> Any:
    import attrs

    from harness.base.paths import shown

    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, dict):
        return {name: _for_json(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, Path):
        return shown(value)
    return value.isoformat() if hasattr(value, "isoformat") else value
