"""A live container among the other services of its task's compose file."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from attrs import frozen

from harness.processes.jobs import Launcher
from harness.records.codec import fields_of
from harness.records.lock import Environment
from harness.records.tasks import MAIN, Collect, Live
from harness.rooms.environments import Surroundings
from harness.sandbox.base import Access, Sandbox, Site
from harness.sandbox.containers.images import ImageFacts
from harness.sandbox.containers.live.compose import options_for_main
from harness.sandbox.containers.live.session import HOST, LiveSandbox, LiveSession, Opened, inside
from harness.sandbox.containers.live.stack import Stack

# A command that only keeps a container alive, which the harness's first process does already.
_IDLES = re.compile(r"(?:\S*sh -c )?(?:sleep \w+|tail -f /dev/null)|\S*sh")


def live_site(
    container: Sandbox, around: Surroundings, terms: Live, environ: Mapping[str, str]
) -> Site:
    kind = ComposeSandbox if around.terms.services else LiveSandbox
    secrets = {name: environ[name] for name in container.runtime.secrets if name in environ}
    return Site(kind(**fields_of(container, Sandbox), terms=terms), inside(around, secrets))


@frozen(kw_only=True)
class ComposeSandbox(LiveSandbox):
    @contextmanager
    def open(
        self, around: Surroundings, access: Access, launcher: Launcher
    ) -> Iterator["ComposeSession"]:
        main = around.terms.services[MAIN]
        stack = Stack(Path(str(self.program)), around.terms.services, self.runtime, launcher)
        with stack.made():
            options = [*stack.label_options, *options_for_main(main, stack.place_of(MAIN))]
            host = main.settings.get("hostname", HOST)
            with self.started(around, access, launcher, options, host) as opened:
                stack.add_main(opened.container.name)
                opened.container.image = _as_composed(opened.container.image, around.terms)
                yield ComposeSession(self, around, access, opened, stack)


def _as_composed(image: ImageFacts, terms: Environment) -> ImageFacts:
    main = terms.services[MAIN]
    return image._replace(
        user=main.settings.get("user", image.user),
        entrypoint=tuple(main.settings.get("entrypoint", image.entrypoint)),
        sets_home=image.sets_home or "HOME" in main.settings.get("environment", ()),
        health_command=image.health_command if main.ready is None else main.ready,
    )


class ComposeSession(LiveSession):
    def __init__(
        self,
        sandbox: LiveSandbox,
        around: Surroundings,
        access: Access,
        opened: Opened,
        stack: Stack,
    ) -> None:
        super().__init__(sandbox, around, access, opened)
        self._stack = stack

    def connect(self, *, is_wanted: bool) -> None:
        self._stack.connect(is_wanted=is_wanted)

    def start_services(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.around.folder) as folder:
            self._stack.start(self._start_main, folder)

    def _start_main(self) -> None:
        main = self.around.terms.services[MAIN]
        command = main.settings.get("command", ())
        self.start_entry_point(() if _IDLES.fullmatch(" ".join(command)) else command)
        self.await_health(max(self.terms.ready_seconds, main.ready_seconds if main.ready else 0))

    def container_of(self, service: str) -> str:
        return self._stack.containers[service]

    def run_hook(self, hook: Collect) -> None:
        if hook.service == MAIN:
            super().run_hook(hook)
        else:
            self._stack.run_in(hook.service, ["sh", "-c", hook.command], hook.user, hook.seconds)
