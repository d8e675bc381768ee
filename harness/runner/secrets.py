"""Naming the keys that a run has stored, and keeping them out of git as it goes on."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness.base.disk import write_whole
from harness.base.errors import EvidenceError
from harness.base.paths import shown
from harness.base.words import some
from harness.integrity import layout
from harness.records.rows import Row
from harness.records.statements import Withholdable
from harness.rooms.git import GitError, Repository
from harness.rules.run_files import RunFiles
from harness.store.ledger import append_line
from harness.store.open_run import OpenRun
from harness.store.secrets import RunSecrets, Secret
from harness.store.withheld import list_of_withheld


class SecretWatch:
    """It looks at all that the run holds at once, and then at each row that it is given."""

    def __init__(self, run: OpenRun, run_files: RunFiles) -> None:
        self._run, self._secrets = run, RunSecrets(run, run_files)
        self._found: dict[tuple[str, str], Secret] = {}
        # The keys that the project's history has anyway, and the files that git must not be given.
        self._in_git: set[bytes] = set()
        self._ignored: set[str] = set()
        self._note(map(self._secrets.in_blob, self._secrets.inputs))
        for row in run.rows(run_files.lock):
            self.take(row)

    def take(self, row: Row) -> None:
        self._note([*map(self._secrets.in_blob, self._secrets.add(row)), self._secrets.in_row(row)])

    def finish(self) -> tuple[str, ...]:
        """Look at what no row names, and give a warning for each key.

        A sealed run also gets the signed list by which a clone verifies without those files.
        """
        run, warnings = self._run, []
        torn = (f"{layout.TORN}/{path.name}" for path in (run.path / layout.TORN).glob("*-*"))
        try:
            self._note(map(self._secrets.in_blob, run.blobs))
            self._note(map(self._secrets.in_file, torn))
            if run.sealed and self._ignored:
                self._list_as_withheld()
        except (OSError, EvidenceError) as error:  # the run's own result matters more
            warnings.append(f"the search for keys did not end, so do not commit the run: {error}")
        by_key: dict[frozenset[bytes], list[Secret]] = {}
        for secret in self._found.values():
            by_key.setdefault(frozenset(secret.values), []).append(secret)
        return *warnings, *map(self._warning, by_key.values())

    def _note(self, secrets: Iterable[Secret | None]) -> None:
        new = [one for one in secrets if one and (one.file, one.paths[0]) not in self._found]
        for secret in new:
            self._found[secret.file, secret.paths[0]] = secret
            if not secret.values <= self._in_git and _is_committed(self._run.path / secret.file):
                self._in_git |= secret.values
        for secret in new:
            if not secret.values <= self._in_git:
                self._ignore(secret.file)
                if secret.file == layout.ROWS:  # its reasons quote the rows
                    self._ignore(layout.REPORT)

    def _ignore(self, name: str) -> None:
        if name in self._ignored:
            return
        self._ignored.add(name)
        folder = self._run.follow()
        rule = re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{folder.name}/{name}").encode()
        rules = folder.parent / layout.IGNORED
        if not rules.exists() or rule not in rules.read_bytes().splitlines():
            append_line(rules, rule)

    def _list_as_withheld(self) -> None:
        sealed = self._run.seal().subjects
        names = (name for name in sorted(self._ignored) if name in sealed)
        files: dict[str, Withholdable] = {sealed[name]: "secret" for name in names}
        write_whole(
            self._run.path / layout.WITHHELD, list_of_withheld(self._run, files, self._run.key)
        )

    def _warning(self, copies: list[Secret]) -> str:
        first, *others = copies
        also = f", as does {some([one.paths[0] for one in others])}" if others else ""
        fate = "git has it already"
        if any(one.file in self._ignored for one in copies):
            fate = f"{shown(self._run.path.parent / layout.IGNORED)} keeps it out of git"
        return f"{first} seems to hold a key{also}; {fate}, and `export` withholds it"


def _is_committed(file: Path) -> bool:
    """Whether the history of the repository around this file has a file with the same content."""
    with suppress(GitError):
        repository = Repository(file.parent)
        name = repository.git("hash-object", "--no-filters", file.name).decode().strip()
        repository.git("cat-file", "-e", name)
        return bool(repository.git("log", "-1", "--format=%H", f"--find-object={name}", "HEAD"))
    return False
