"""Which of its arm's guides, skills, tools and servers a call was offered, and which it used."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from attrs import Factory, define, evolve

from harness.agents import shell
from harness.agents.base import Agent, Step
from harness.agents.guides import Guide, words
from harness.records.lock import Treatment
from harness.records.rows import Delivery, Ending

# A runtime may cut a long text, so its start is looked for too.
_START_CHARACTERS = 200
# Shorter text could stand in another arm's requests by chance.
_TELLING_CHARACTERS = 20


def unconnected(server: str) -> Ending:
    return Ending("server", f"the MCP server {server:.60} did not connect, or has no tool")


def server_of(agent: Agent, servers: Iterable[str], tool: str) -> str | None:
    """One server's name may begin with another's, and then the longer one has the tool."""
    return max((one for one in servers if agent.is_tool_of(one, tool)), key=len, default=None)


def _start(text: str) -> str:
    whole = words(text)
    last_space = whole.rfind(" ", 0, _START_CHARACTERS)
    return whole[: last_space + 1]


class _Marks:
    """The words by which a guide or a skill is known in a request."""

    def __init__(self, treatment: Treatment, text: str) -> None:
        guide = Guide(treatment.name, text)
        self.all = words(text)
        self.start = _start(guide.body)
        self.names: set[str] = set()
        if treatment.kind == "guide":
            self.offer = words(guide.body)
        else:
            first_line = guide.body.strip().partition("\n")[0]
            self.offer = _start(guide.stated("description") or first_line)
            self.names = {guide.folder, guide.stated("name") or guide.folder}


class Deliveries:
    def __init__(
        self,
        agent: Agent,
        arm: str,
        treatments: Sequence[Treatment],
        servers: Sequence[str],
        content: Callable[[str], bytes],
    ) -> None:
        """`servers` are all of the arm's, also those that the other arms have too."""
        self._agent, self._arm = agent, arm
        self.treatments, self._servers = treatments, servers
        self._marks = {
            one: _Marks(one, content(one.sha256).decode(errors="replace"))
            for one in treatments
            if one.sha256
        }
        self._requests = 0
        self._known_texts: set[int] = set()
        self._offered: set[Treatment] = set()
        self._in_part: set[Treatment] = set()
        self._used: set[Treatment] = set()

    @property
    def skills(self) -> dict[str, str]:
        """Each name of the arm's own skills, and the skill's path."""
        own = ((one, marks) for one, marks in self._marks.items() if self._arm in one.arms)
        return {name: one.name for one, marks in own for name in marks.names}

    def missing_servers(self, texts: Iterable[str], tools: Collection[str]) -> list[str]:
        """The servers of which the first request should offer a tool, and offers none."""
        if self._agent.facts.defers_server_tools:
            return []
        tools = [*tools, *self._agent.tools_named_in(texts)] if self._servers else tools
        return [server for server in self._servers if not self._has_a_tool(server, tools)]

    def take(self, texts: Iterable[str], tools: Collection[str]) -> None:
        """Take one request: all that the model did not write itself, and the names of its tools."""
        self._requests += 1
        new = [text for text in texts if hash(text) not in self._known_texts]
        self._known_texts.update(map(hash, new))
        said = "|".join(map(words, new)) if self._marks else ""
        tools = [*tools, *self._agent.tools_named_in(new)]
        for one in self.treatments:
            if one in self._marks:
                self._look_for_file(one, new, said)
            elif one.kind == "server":
                self._look_for_server(one, new, tools)
            elif self._arm in one.arms and not self._agent.facts.loadable:
                # Such an agent's own prompt may name the tool.
                is_named = any(words(one.name) in words(text) for text in (*new, *tools))
                if is_named:
                    self._offered.add(one)

    def result(
        self, taken_up: Collection[str] | None, told: Iterable[str], perhaps: Collection[str] = ()
    ) -> tuple[Delivery, ...]:
        """`taken_up` is what the stream showed in use, and `perhaps` the tools that it named.

        `told` are the prompt and the guides.
        """
        has_tools = any(one.kind == "tool" for one in self.treatments)
        named = "|".join(map(words, told)) if has_tools else ""
        in_doubt = set(perhaps).difference(taken_up or ())
        deliveries = []
        for one in self.treatments:
            if self._arm in one.arms:
                deliveries.append(self._own(one, None if one.name in in_doubt else taken_up, named))
            else:
                deliveries.append(self._of_others(one))
        return tuple(deliveries)

    def _own(self, one: Treatment, taken_up: Collection[str] | None, named: str) -> Delivery:
        was_seen = self._requests > 0
        used = one in self._used or (taken_up is not None and one.name in taken_up)
        is_whole = one in self._offered or (used and one.kind != "skill")
        if one.kind == "tool":  # it is on PATH, of which a model knows only what it is told
            is_whole = is_whole or self._agent.facts.lists_tools or words(one.name) in named
            was_seen = was_seen or bool(self._agent.facts.loadable)
        offered: bool | None = is_whole or used or one in self._in_part
        if not (offered or was_seen):
            offered = None
        shows_use = taken_up is not None or (was_seen and one.kind == "skill")
        return evolve(
            Delivery.of(one),
            offered=offered,
            in_part=one in self._in_part and not is_whole,
            # Whether a model heeds a guide cannot be seen.
            used=used if shows_use and one.kind != "guide" else None,
        )

    def _of_others(self, one: Treatment) -> Delivery:
        offered: bool | None = one in self._offered
        if marks := self._marks.get(one):
            own = (m.all for mine, m in self._marks.items() if self._arm in mine.arms)
            if any(marks.offer in text for text in own):
                offered = False  # what was seen is a part of this arm's own
            elif offered and len(marks.offer) < _TELLING_CHARACTERS:
                offered = None
        elif one.name in self._servers:
            offered = False  # the arm has another of that name
        if not self._requests and one.kind != "tool":
            offered = None
        used = None if offered is None or one.kind == "guide" else offered and one in self._used
        return evolve(Delivery.of(one), offered=offered, used=used)

    def _look_for_file(self, one: Treatment, texts: Sequence[str], said: str) -> None:
        marks = self._marks[one]
        if marks.offer and marks.offer in said:
            self._offered.add(one)
        has_body = bool(marks.start) and marks.start in said
        if has_body and one.kind == "guide":
            self._in_part.add(one)
        elif has_body and (self._requests > 1 or marks.start not in marks.offer):
            self._used.add(one)
        if self._requests == 1 and any(self._is_listed(name, texts) for name in marks.names):
            self._in_part.add(one)

    def _look_for_server(
        self, one: Treatment, texts: Sequence[str], tools: Collection[str]
    ) -> None:
        prefix = self._agent.server_prefix(one.name)
        is_deferred = self._agent.facts.defers_server_tools
        if self._has_a_tool(one.name, tools) or (is_deferred and any(prefix in t for t in texts)):
            self._offered.add(one)
        elif is_deferred and any(self._is_listed(n, texts) for n in (one.name, prefix.rstrip("_"))):
            self._in_part.add(one)

    def _has_a_tool(self, server: str, tools: Collection[str]) -> bool:
        return any(server_of(self._agent, (server, *self._servers), t) == server for t in tools)

    def _is_listed(self, name: str, texts: Sequence[str]) -> bool:
        return any(re.search(self._agent.listing(name), text) for text in texts)


_SHOWS_A_FILE = re.compile(r"\b(?:cat|sed|head|tail|nl|awk|less|more)\b")
_PATH_LIKE = re.compile(r"[\w./+-]+")
# A shell's exit statuses for a program that it could not start.
NEVER_STARTED = (126, 127)


@define(kw_only=True)
class Uses:
    # Each way to name a tool in a command, and the tool that it names.
    tools: Mapping[str, str]
    # It gives the server that a tool belongs to, if any.
    server_of: Callable[[str], str | None]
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
        found = self._tools_in(step)
        if server := step.tool and self.server_of(step.tool):
            found[server] = True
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
