"""`init`: a new project's folders, example and key. It never overwrites a file."""

from collections.abc import Iterable
from pathlib import Path

from attrs import frozen

from harness.base.errors import InputError
from harness.base.words import suggestion
from harness.integrity.keys import Key
from harness.integrity.layout import Layout
from harness.integrity.signers import Signers

# Each template is the plan of its name, and these files.
TEMPLATES = {
    "example": ("corpus/primary.json",),
    "diagnostic": ("corpus/primary.json",),
    "agents-md": ("corpus/conventions.json", "corpus/conventions.md"),
    "skill": ("corpus/conventions.json", "skills/conventions/SKILL.md"),
    "mcp": ("corpus/conventions.json", "corpus/conventions.md", "bin/notes-server"),
    "cli-upgrade": ("corpus/primary.json",),
    "relay": ("corpus/page.json",),
    "coding": ("corpus/coding.json",),
    "dataset": ("corpus/sums.csv",),
    "judge": ("corpus/explanations.json",),
    "seeded-artifact": ("corpus/coding.json", "corpus/benign.txt", "corpus/hard-coded.txt"),
    "team": ("corpus/functions.tsv",),
}
_FILES = Path(__file__).parent
LINE_ENDINGS_NOTE = "# These are pinned by their bytes, so git must not convert their line endings."
_PINNED_FOLDERS = ("corpus", "plans", "runs")


@frozen(kw_only=True)
class Initialised:
    """`kept` are the template's files that were already there. `plan` is the template's."""

    made: tuple[Path, ...]
    kept: tuple[Path, ...]
    key: Path
    fingerprint: str
    plan: Path | None


@frozen(kw_only=True)
class Signer:
    """`line` is what `allowed_signers` lists for a key."""

    line: str
    fingerprint: str


def signer(key_path: Path, *, create: bool) -> Signer:
    if create:  # an approver need not have a project of their own
        Key.create_if_missing(key_path)
    key = Key.load(key_path)
    return Signer(line=key.signer_line(), fingerprint=key.fingerprint)


def initialise(layout: Layout, key_path: Path, template: str | None) -> Initialised:
    """A project that has a plan gets no example, unless a template is named."""
    if template is not None and template not in TEMPLATES:
        raise InputError(
            f"there is no template {template!r}; {suggestion(template, TEMPLATES)}",
            code="unknown-template",
        )
    if template is None and not any(layout.plans.glob("*.toml")):
        template = "example"
    return set_up(layout, key_path, template)


def set_up(
    layout: Layout, key_path: Path, template: str | None = None, pinned: Iterable[str] = ()
) -> Initialised:
    """`pinned` are further folders whose line endings git must leave alone."""
    made, kept = [], []
    if Key.create_if_missing(key_path):
        made.append(key_path)
    key, signers = Key.load(key_path), Signers.load(layout.signers)
    for folder in _PINNED_FOLDERS:
        (layout.root / folder).mkdir(parents=True, exist_ok=True)
    names = (f"plans/{template}.toml", *TEMPLATES[template]) if template else ()
    for name in names:
        target = layout.root / name
        if target.exists():
            kept.append(target)
        else:
            _copy(name, target)
            made.append(target)
    if signers.trust(key):
        made.append(signers.path)
    attributes = layout.root / ".gitattributes"
    folders = (*_PINNED_FOLDERS, *pinned, *(name.partition("/")[0] for name in names))
    if _protect_line_endings(attributes, folders):
        made.append(attributes)
    return Initialised(
        made=tuple(made),
        kept=tuple(kept),
        key=key_path,
        fingerprint=key.fingerprint,
        plan=layout.root / names[0] if names else None,
    )


def _copy(name: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes((_FILES / name).read_bytes())
    if name.startswith("bin/"):
        target.chmod(0o755)


def _protect_line_endings(attributes: Path, folders: Iterable[str]) -> bool:
    """Add the lines that the file lacks, and say whether there were any."""
    before = attributes.read_bytes() if attributes.exists() else b""
    wanted = dict.fromkeys(f"{folder}/** -text" for folder in folders)
    missing = [line for line in wanted if line.encode() not in before.splitlines()]
    if missing:
        gap = "\n" if before else ""
        with attributes.open("a", encoding="utf-8") as file:
            file.write(gap + "\n".join((LINE_ENDINGS_NOTE, *missing, "")))
    return bool(missing)
