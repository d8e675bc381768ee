"""Anthropic's Claude Code, as `claude -p`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal

from attrs import frozen
from msgspec import convert

from harness.adapters.base import Adapter, Installation, Launch, Places, Stream, Task
from harness.adapters.claude_stream import ClaudeStream
from harness.judge.globs import Globs
from harness.judge.reads import as_bash_tool_shows, as_read_tool_shows
from harness.records.lock import Loadable
from harness.records.plan import Conditions

_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_BARE_TOOLS = ("Read", "Write", "Edit", "Bash")
_ALIASES = ("default", "best", "haiku", "sonnet", "opus", "opusplan", "fable")
_BASH_OUTPUT_BYTES = 30_000
_SNAPSHOT = "prompt_snapshot"


@frozen(kw_only=True)
class ClaudeSettings:
    effort: Literal["low", "medium", "high", "xhigh", "max"] = "low"
    tools: tuple[str, ...] | None = None
    allowed_tools: tuple[str, ...] = ()
    permission_mode: Literal[
        "acceptEdits", "auto", "bypassPermissions", "manual", "dontAsk", "plan"
    ] = "acceptEdits"
    full_configuration: bool = False


class Claude(Adapter):
    executable = "claude"
    settings = ClaudeSettings
    version_pattern = r"(\S+) \(Claude Code\)"
    needs_model = True
    limits_requests = True
    records_context = True
    loadable: ClassVar[Mapping[Loadable, Globs]] = {
        "instructions": Globs(
            ["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/CLAUDE.md", ".claude/rules"]
        ),
        "skills": Globs([".claude/skills/**/SKILL.md"]),
    }
    volatile_keys = ("metadata",)
    volatile_text = (
        r"(?<=^x-anthropic-billing-header:).*",
        r"(?<=Today's date is )\d{4}-\d\d-\d\d",
    )

    def launch(self, task: Task, places: Places) -> Launch:
        settings = convert(task.runtime.settings, ClaudeSettings)
        argv = [*places.program, *_surroundings(task, settings)]
        if allowed := [*settings.allowed_tools, *(f"Bash({tool}:*)" for tool in task.tools)]:
            argv += ["--allowedTools", *allowed]
        argv += ["--model", str(task.model), "--effort", settings.effort]
        argv += ["--permission-mode", settings.permission_mode, "--permission-prompts", "none"]
        argv += ["--session-id", places.session, "--output-format", "stream-json", "--verbose"]
        env = {
            "SHELL": "/bin/bash",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(task.limits.output_tokens_per_request),
            "CLAUDE_CODE_MAX_RETRIES": "2",  # its default of ten takes three minutes to fail
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        if not settings.full_configuration:
            env["CLAUDE_CONFIG_DIR"] = f"{places.home}/cfg"
        elif places.user_config == f"{places.user_home}/.claude":
            env["HOME"] = places.user_home
        else:
            env |= {"HOME": places.user_home, "CLAUDE_CONFIG_DIR": places.user_config}
        if task.provider:
            env |= {"ANTHROPIC_BASE_URL": places.gateway, "ANTHROPIC_API_KEY": places.token}
        else:
            argv += ["--include-partial-messages"]  # for each reply's true count as it ends
            if turns := task.limits.requests_per_call:
                argv += ["--max-turns", str(turns)]
        return Launch(argv=[*argv, *places.args, "-p"], env=env, stdin=task.prompt)

    def stream(self) -> Stream:
        return ClaudeStream()

    def installation(self, found: Path) -> Installation:
        return Installation(found.resolve())

    def user_config(self, environ: Mapping[str, str]) -> Path:
        return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()

    def configuration(self, task: Task, user_config: Path) -> dict[str, Path]:
        managed = "/etc/claude-code"
        files = {managed: Path(managed)} if task.runtime.isolation == "process" else {}
        if self.is_replica(task.runtime):
            names = ("CLAUDE.md", "settings.json")
            files |= {f"CLAUDE_CONFIG_DIR/{name}": user_config / name for name in names}
        return files

    def is_replica(self, runtime: Conditions) -> bool:
        return convert(runtime.settings, ClaudeSettings).full_configuration

    def implied_secrets(self, task: Task) -> tuple[str, ...]:
        return () if task.provider else (_TOKEN,)

    def missing_login(self, task: Task, environ: Mapping[str, str]) -> str | None:
        has_key = {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"} & set(task.runtime.secrets)
        if task.provider or has_key or environ.get(_TOKEN) or self.is_replica(task.runtime):
            return None
        return f"{_TOKEN} is not set; make one with `claude setup-token`, or add [provider]"

    def warnings(self, task: Task, program: Path, version: str | None) -> Iterator[str]:
        place = program.as_posix()
        if any(part in place for part in ("/claude/versions/", "/lib/node_modules/", "/.claude/")):
            yield (
                "this install of Claude Code updates itself, which would stop the run. Make a "
                "private copy with `npm install --prefix .tools/claude "
                f"@anthropic-ai/claude-code@{version}` and name it as the executable"
            )
        for model in set(task.runtime.every_model) & set(_ALIASES):
            yield f"the model {model!r} is an alias, and every call would fail the model check"

    def prompt_warning(self, prompt: str) -> str | None:
        if prompt.lstrip().startswith("/"):
            return "starts with /, which Claude Code runs as a command"
        if mention := re.search(r"(?<!\S)@\S+", prompt):
            return f"holds {mention[0][:60]}, which Claude Code takes as a file to attach"
        return None

    def file_warning(self, path: str, size: int, beside: Sequence[str]) -> str | None:
        if path == "AGENTS.md" and "CLAUDE.md" not in beside:
            return "is not loaded by every version of Claude Code; supply it as CLAUDE.md too"
        if size > _BASH_OUTPUT_BYTES:
            return (
                f"may be too large to reach the model whole: Claude Code cuts `cat` at "
                f"{_BASH_OUTPUT_BYTES:,} bytes and Read at 25,000 tokens"
            )
        return None

    def framings(self, text: str) -> set[str]:
        lines = as_read_tool_shows(text).removesuffix("\n").split("\n")
        numbered = "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))
        return {as_bash_tool_shows(text), numbered.rstrip()}

    def recorded_context(self, task: Task, places: Places) -> dict[str, Any] | None:
        config = places.user_config if self.is_replica(task.runtime) else f"{places.home}/cfg"
        for record in Path(config).glob(f"projects/*/{places.session}.jsonl"):
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                return _context_of(record) if record.is_file() else None
        return None


def _surroundings(task: Task, settings: ClaudeSettings) -> list[str]:
    """The flags that decide what Claude Code loads, and which tools it offers."""
    if settings.full_configuration:
        return [] if settings.tools is None else ["--tools", ",".join(settings.tools)]
    tools = settings.tools
    if tools is None:
        tools = (*_BARE_TOOLS, *(["Skill"] if "skills" in task.loads else []))
    # Either of the two bare flags would hide the room's own instructions.
    mode = ["--setting-sources", "project"] if task.loads else ["--safe-mode", "--restricted"]
    no_attribution = '{"attribution":{"commit":"","pr":""}}'
    return [*mode, "--strict-mcp-config", "--tools", ",".join(tools), "--settings", no_attribution]


def _context_of(record: Path) -> dict[str, Any] | None:
    """What is attached before the first reply, and the snapshot with tools that follows it."""
    attachments: list[list[Any]] = []
    replied = False
    with record.open("rb") as lines:
        for line in map(json.loads, lines):
            replied = replied or line.get("type") == "assistant"
            if line.get("type") != "attachment":
                continue
            attachment = line["attachment"]
            if attachment["type"] == _SNAPSHOT and "tools" in attachment:
                return {
                    "system": [attachment.get("cliPrefix"), attachment["systemPrompt"]],
                    "tools": attachment["tools"],
                    "attachments": sorted(attachments, key=lambda pair: pair[0]["type"]),
                }
            if attachment["type"] != _SNAPSHOT and not replied:
                masked = {"date": None} if attachment["type"] == "date" else {}
                attachments.append([attachment | masked, line.get("rendered")])
    return None
