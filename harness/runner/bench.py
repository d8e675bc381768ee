"""The machine that calls are made on: its keepers, gateway and scratch space."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from harness.adapters import ADAPTERS
from harness.adapters.context import private_texts
from harness.freeze.kits import Kit
from harness.freeze.locking import secrets_of
from harness.records.lock import Lock
from harness.records.statements import Approval
from harness.sandbox import rooms
from harness.sandbox.isolation import remove_containers
from harness.sandbox.processes import Keepers, end_marked
from harness.scrub import Scrubber
from harness.store.layout import Layout
from harness.trust.envelopes import Signed

if TYPE_CHECKING:
    from harness.gateway.server import Gateway

Echo = Callable[[str, bytes], None]


def marker_of(first_approval: Signed[Approval]) -> str:
    """It tells one run's processes, containers and folders from any other's."""
    return first_approval.sha256[:16]


class Bench:
    def __init__(
        self,
        lock: Lock,
        kits: Mapping[str, Kit],
        layout: Layout,
        environ: Mapping[str, str],
        marker: str,
        echo: Echo | None = None,
    ) -> None:
        self.lock, self.kits, self.layout, self.environ = lock, kits, layout, environ
        self.marker, self.echo = marker, echo
        self.scrubber = Scrubber(secrets_of(lock, environ).values())
        self.gateway: Gateway | None = None
        with ExitStack() as held:
            self.keepers = held.enter_context(closing(Keepers()))
            self.scratch = tempfile.mkdtemp(
                prefix=f"harness-{marker}-", dir=rooms.bare_temporary_folder()
            )
            held.callback(rooms.remove, self.scratch)
            self.lodgings = rooms.Lodgings(self.scratch)
            if any(arm.provider for arm in lock.arms.values()):
                from harness.gateway import server  # aiohttp is slow to import

                self.gateway = held.enter_context(closing(server.Gateway(environ)))
            self.private = {name: self._private(name) for name in lock.arms}
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    def tool_scripts(self, arm: str) -> dict[str, bytes]:
        """Scripts, not links, since Codex's sandbox does not follow a link on PATH."""
        return {
            name: os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
            for name, argv in self.kits[arm].tools.items()
        }

    def _private(self, name: str) -> dict[str, str]:
        """The user's own instructions, which must not turn up in this arm's context."""
        arm = self.lock.arms[name]
        if (
            arm.replica
            or arm.runtime.room != "fresh"
            or (not ADAPTERS[arm.runtime.adapter].loadable and not arm.provider)
        ):
            return {}
        codex, claude = (ADAPTERS[cli].user_config(self.environ) for cli in ("codex", "claude"))
        files = {
            "CODEX_HOME/AGENTS.md": codex / "AGENTS.md",
            "CODEX_HOME/AGENTS.override.md": codex / "AGENTS.override.md",
            "CLAUDE_CONFIG_DIR/CLAUDE.md": claude / "CLAUDE.md",
        }
        for label, folder in (("~", Path.home()), ("the project", self.layout.root)):
            files |= {f"{label}/{own}": folder / own for own in ("AGENTS.md", "CLAUDE.md")}
        return private_texts(files)


def clear_away(lock: Lock, marker: str) -> None:
    """End whatever a dead run left alive on this machine, and remove its rooms."""
    end_marked(f"{marker}-")
    if any(arm.runtime.isolation == "container" for arm in lock.arms.values()):
        for engine in filter(None, map(shutil.which, ("podman", "docker"))):
            remove_containers(Path(engine), marker)
    for scratch in rooms.bare_temporary_folder().glob(f"harness-{marker}-*"):
        if not scratch.is_symlink():
            rooms.remove(str(scratch))
