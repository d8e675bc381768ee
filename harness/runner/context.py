"""The machine that calls are made on: its supervisors, gateway and scratch space."""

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
from harness.freeze.locking import secrets_of
from harness.freeze.runtimes import PinnedRuntime
from harness.records.lock import Lock
from harness.records.statements import Approval
from harness.rooms.folders import CallFolders, bare_temporary_folder, remove
from harness.sandbox.isolation import remove_containers
from harness.sandbox.processes import Supervisors, end_marked
from harness.scrub import Scrubber
from harness.store.layout import Layout
from harness.trust.envelopes import Signed

if TYPE_CHECKING:
    from harness.gateway.server import Gateway

Echo = Callable[[str, bytes], None]


def marker_of(first_approval: Signed[Approval]) -> str:
    """It tells one run's processes, containers and folders from any other's."""
    return first_approval.sha256[:16]


class RunContext:
    def __init__(
        self,
        lock: Lock,
        runtimes: Mapping[str, PinnedRuntime],
        layout: Layout,
        environ: Mapping[str, str],
        marker: str,
        echo: Echo | None = None,
    ) -> None:
        self.lock, self.runtimes, self.layout, self.environ = lock, runtimes, layout, environ
        self.marker, self.echo = marker, echo
        self.scrubber = Scrubber(secrets_of(lock, environ).values())
        self.gateway: Gateway | None = None
        with ExitStack() as held:
            self.supervisors = held.enter_context(closing(Supervisors()))
            self.scratch = tempfile.mkdtemp(
                prefix=f"harness-{marker}-", dir=bare_temporary_folder()
            )
            held.callback(remove, self.scratch)
            self.call_folders = CallFolders(self.scratch)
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
            for name, argv in self.runtimes[arm].tools.items()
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


def clean_up_after(lock: Lock, marker: str) -> None:
    """End whatever a dead run left alive on this machine, and remove its rooms."""
    end_marked(f"{marker}-")
    if any(arm.runtime.isolation == "container" for arm in lock.arms.values()):
        for engine in filter(None, map(shutil.which, ("podman", "docker"))):
            remove_containers(Path(engine), marker)
    for scratch in bare_temporary_folder().glob(f"harness-{marker}-*"):
        if not scratch.is_symlink():
            remove(str(scratch))
