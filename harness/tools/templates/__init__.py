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
_WHY = "# These are pinned by their bytes, so git must not convert their line endings."
_PINNED_FOLDERS = ("corpus", "plans", "runs")


@frozen(kw_only=True)
class Initialised:
    made: tuple[Path, ...]
    kept: tuple[Path, ...]
    key: Path
    fingerprint: str
    plan: Path | None


def initialise(layout: Layout, key_path: Path, template: str | None) -> Initialised:
    """A project that has a plan gets no example, unless a template is named."""
    if template not in (None, *TEMPLATES):
        raise InputError(
            f"there is no template {template!r}; {suggestion(str(template), TEMPLATES)}"
        )
    has_plan = any(layout.plans.glob("*.toml"))
    return set_up(layout, key_path, template or (None if has_plan else "example"))


def set_up(
    layout: Layout, key_path: Path, template: str | None = None, pinned: Iterable[str] = ()
) -> Initialised:
    """`pinned` are further folders whose line endings git must leave alone."""
    made = [key_path] if Key.create_if_missing(key_path) else []
    key, signers = Key.load(key_path), Signers.load(layout.signers)
    for folder in (layout.root / "corpus", layout.plans, layout.runs):
        folder.mkdir(parents=True, exist_ok=True)
    names, kept = (f"plans/{template}.toml", *TEMPLATES[template]) if template else (), []
    for name in names:
        if (target := layout.root / name).exists():
            kept.append(target)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes((_FILES / name).read_bytes())
            if name.startswith("bin/"):
                target.chmod(0o755)
            made.append(target)
    made += [signers.path] if signers.trust(key) else []
    folders = dict.fromkeys(
        (*_PINNED_FOLDERS, *pinned, *(name.partition("/")[0] for name in names))
    )
    made += _protect_line_endings(layout.root / ".gitattributes", folders)
    return Initialised(
        made=tuple(made),
        kept=tuple(kept),
        key=key_path,
        fingerprint=key.fingerprint,
        plan=layout.root / names[0] if names else None,
    )


def prepare_for_exec(layout: Layout, key_path: Path) -> Key:
    """The least that a run needs. A list of signers that exists is the project's to change."""
    Key.create_if_missing(key_path)
    key = Key.load(key_path)
    if not layout.signers.exists():
        Signers.load(layout.signers).trust(key)
        layout.runs.mkdir(exist_ok=True)
        if not (attributes := layout.runs / ".gitattributes").exists():
            attributes.write_text(f"{_WHY}\n* -text\n", encoding="utf-8")
    return key


def _protect_line_endings(path: Path, folders: Iterable[str]) -> list[Path]:
    lines = (f"{folder}/** -text" for folder in folders)
    before = path.read_bytes() if path.exists() else b""
    if not (missing := [line for line in lines if line.encode() not in before.splitlines()]):
        return []
    with path.open("a", encoding="utf-8") as file:
        file.write(("\n" if before else "") + "\n".join((_WHY, *missing, "")))
    return [path]
