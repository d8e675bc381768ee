"""Which of its arm's tools, servers and skills an agent used, as far as its steps show."""

import re
from collections.abc import Mapping

from attrs import Factory, define

from harness.agents import shell
from harness.agents.base import Step

_SHOWS_A_FILE = re.compile(r"\b(?:cat|sed|head|tail|nl|awk|less|more)\b")
_PATH_LIKE = re.compile(r"[\w./+-]+")
# A shell's exit statuses for a program that it could not start.
NEVER_STARTED = (126, 127)


@define(kw_only=True)
class Uses:
    # Each way to name a tool in a command, and the tool that it names.
    tools: Mapping[str, str]
    # How the names of each server's tools begin, and the server.
    servers: Mapping[str, str]
    # Each way to name a skill, by its name or its path, and the skill's path.
    skills: Mapping[str, str]
    # The tools and servers that were used with success.
    succeeded: set[str] = Factory(set)
    # Those that were used at all, and the skills.
    taken_up: set[str] = Factory(set)
    # The tools that a command named, whether or not it shows that they ran.
    named: set[str] = Factory(set)

    def note(self, step: Step) -> bool:
        """Whether the step is a use of a tool or a server."""
        if step.exit_code == 0 and self.skills:
            self._note_skills(step)
        servers = (name for p, name in self.servers.items() if (step.tool or "").startswith(p))
        found = dict.fromkeys(servers, True) | self._tools_in(step)
        if step.exit_code == 0:
            self.succeeded.update(name for name, would_show in found.items() if would_show)
        has_ended = step.exit_code is not None or step.status == "failed"
        if has_ended and step.status != "declined" and step.exit_code not in NEVER_STARTED:
            self.taken_up.update(found)
        return bool(found)

    def _note_skills(self, step: Step) -> None:
        if step.skill and step.skill in self.skills:
            self.taken_up.add(self.skills[step.skill])
        command = step.command if _SHOWS_A_FILE.search(step.command or "") else None
        if opened := step.opened or command:
            self.taken_up.update(path for path in self.skills.values() if path in opened)

    def _tools_in(self, step: Step) -> dict[str, bool]:
        """Each tool that the command ran, and whether its failure would have shown."""
        if not (step.command and self.tools):
            return {}
        if step.status != "declined":
            words = self.tools.keys() & _PATH_LIKE.findall(step.command)
            self.named.update(self.tools[word] for word in words)
        programs = shell.programs_run(step.command, succeeded=step.exit_code == 0)
        return {self.tools[name]: programs[name] for name in programs if name in self.tools}
