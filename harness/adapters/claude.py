"""Anthropic's Claude Code, as `claude -p`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec
from attrs import Factory, evolve, frozen
from msgspec import DecodeError, convert

from harness import ceilings
from harness.adapters.base import (
    Adapter,
    Installation,
    Launch,
    Places,
    ProviderError,
    Starter,
    Step,
    Stream,
    Task,
    Typed,
    config_folder,
    exited,
    label,
)
from harness.adapters.guides import Guide
from harness.adapters.steps import text_in, tool_call
from harness.judge.globs import Globs
from harness.judge.models import same_model
from harness.judge.rules.claude_bash_v1 import TrimmedRead
from harness.judge.rules.claude_read_v1 import LinewiseRead
from harness.records.fields import Amount, Count
from harness.records.lock import Loadable
from harness.records.plan import Conditions, Provider
from harness.records.rows import Ending, Tokens
from harness.records.trajectory import TrajectoryStep

_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_BARE_TOOLS = ("Read", "Write", "Edit", "Bash")
_ALIASES = ("default", "best", "haiku", "sonnet", "opus", "opusplan", "fable")
_BASH_OUTPUT_BYTES = 30_000
_SNAPSHOT = "prompt_snapshot"
_SYSTEM = ("init", "api_retry", "permission_denied", "compact_boundary")
_BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use")
_TOOLS = ("Read", "Bash", "Write", "Edit", "Glob", "Grep", "Skill", "StructuredOutput")
_EDITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_NO_OUTPUT = "(Bash completed with no output)"
_EMPTY_FILE = "<system-reminder>Warning: the file exists but the contents are empty."
_OPEN_TOOL_CALLS = 1_000
# The reasons for ending that a provider gave, each with its code in the table of errors.
_OF_THE_PROVIDER = {
    "api_error": None,
    "prompt_too_long": "context_length_exceeded",
    "blocking_limit": "context_length_exceeded",
}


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
    starter = Starter(
        model="claude-sonnet-5",
        provider=Provider(url="https://api.anthropic.com", key_env="ANTHROPIC_API_KEY"),
    )
    needs_model = True
    limits_requests = True
    records_context = True
    has_helper_models = True
    base_path = ""
    api = "messages"
    destination = "Anthropic, on your Claude Code login"
    read_rules = ("cat-v1", "claude-bash-v1", "claude-read-v1")
    inherited_files = ("AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md")
    user_files: ClassVar[Mapping[str, str]] = {"CLAUDE_CONFIG_DIR/CLAUDE.md": "CLAUDE.md"}
    version_env: ClassVar[Mapping[str, str]] = {"DISABLE_AUTOUPDATER": "1"}
    loadable: ClassVar[Mapping[Loadable, Globs]] = {
        "instructions": Globs(
            ["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/CLAUDE.md", ".claude/rules"]
        ),
        "skills": Globs([".claude/skills/*/SKILL.md"]),
        "servers": Globs([".mcp.json"]),
    }
    volatile_keys = ("metadata",)
    volatile_text = (
        r"(?<=^x-anthropic-billing-header:).*",
        r"(?<=Today's date is )\d{4}-\d\d-\d\d",
    )

    def launch(self, task: Task, places: Places) -> Launch:
        settings = convert(task.runtime.settings, ClaudeSettings)
        argv = [*places.program, *_surroundings(task, settings)]
        if task.servers:
            servers = {name: {"command": f"{places.servers}/{name}"} for name in task.servers}
            argv += ["--mcp-config", json.dumps({"mcpServers": servers})]
        own = (*(f"Bash({tool}:*)" for tool in task.tools), *(f"mcp__{s}" for s in task.servers))
        if allowed := [*settings.allowed_tools, *own]:
            argv += ["--allowedTools", *allowed]
        mode = _permission_mode(task)
        argv += ["--model", str(task.model), "--effort", settings.effort]
        argv += ["--permission-mode", mode, "--permission-prompts", "none"]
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
        if mode == "bypassPermissions" and task.runtime.isolation != "process":
            env["IS_SANDBOX"] = "1"  # or it refuses this mode to root
        if not settings.full_configuration:
            env["CLAUDE_CONFIG_DIR"] = f"{places.home}/cfg"
        elif places.user_config == f"{places.user_home}/.claude":
            env["HOME"] = places.user_home
        else:
            env |= {"HOME": places.user_home, "CLAUDE_CONFIG_DIR": places.user_config}
        if task.provider:
            env |= {"ANTHROPIC_BASE_URL": places.gateway, "ANTHROPIC_API_KEY": places.token}
            env["API_TIMEOUT_MS"] = str(task.patience_ms)
        else:
            argv += ["--include-partial-messages"]  # for each reply's true count as it ends
            if turns := task.limits.requests_per_call:
                argv += ["--max-turns", str(turns)]
        return Launch(argv=[*argv, *places.args, "-p"], env=env, stdin=task.prompt)

    def stream(self) -> Stream:
        return ClaudeStream()

    def installation(self, found: Path) -> Installation:
        return Installation(found.resolve())

    def user_config(self, environ: Mapping[str, str]) -> Path | None:
        return config_folder(environ.get("CLAUDE_CONFIG_DIR"), ".claude")

    def configuration(self, task: Task, user_config: Path | None) -> dict[str, Path]:
        managed = "/etc/claude-code"
        files = {managed: Path(managed)} if task.runtime.isolation == "process" else {}
        if self.is_replica(task.runtime) and user_config:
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
            yield (
                f"the model {model!r} is an alias, which changes with the version; give its full id"
            )
        settings = convert(task.runtime.settings, ClaudeSettings)
        delegates = {"Agent", "Task"} & set(settings.tools or ()) or settings.full_configuration
        if delegates and task.limits.usd_cap is not None:
            yield "a sub-agent may use another model, so pin a price for each that it could ask for"

    def ignored_argument(self, argv: Sequence[str]) -> str | None:
        if "--safe-mode" in argv and any(word.startswith("--mcp-config") for word in argv):
            return (
                "--safe-mode, which keeps the room bare, drops the servers of --mcp-config; give "
                'each to its arm, as in mcp.notes = { command = ["../bin/notes-server"] }'
            )
        return None

    def may_run_any_command(self, task: Task) -> bool:
        allowed = convert(task.runtime.settings, ClaudeSettings).allowed_tools
        return _permission_mode(task) == "bypassPermissions" or "Bash" in allowed

    def why_not_loaded(self, path: str, room: Mapping[str, str]) -> str | None:
        first = [name for name in ("CLAUDE.md", ".claude/CLAUDE.md") if name in room]
        imported = rf"(?<!\S)@(?:\.\.?/)?{re.escape(path)}(?!\S)"
        if any(re.search(imported, room[name]) for name in first):
            return None
        if path == "AGENTS.md" and first:
            return f"{first[0]} takes its place; remove that, or supply this text as {first[0]}"
        guide = Guide(path, room[path])
        if path.startswith(".claude/rules/") and guide.stated("paths"):
            return "with `paths`, a rule waits until such a file is read; remove that key"
        if guide.stated("disable-model-invocation") == "true":
            return "`disable-model-invocation` keeps it from the model; remove that key"
        return super().why_not_loaded(path, room)

    def prompt_warning(self, prompt: str) -> str | None:
        if prompt.lstrip().startswith("/"):
            return "starts with /, which Claude Code runs as a command"
        if mention := re.search(r"(?<!\S)@\S+", prompt):
            return f"holds {mention[0][:60]}, which Claude Code takes as a file to attach"
        return None

    def file_warning(self, task: Task, path: str, size: int, beside: Sequence[str]) -> str | None:
        if path == "AGENTS.md" and "CLAUDE.md" not in beside:
            return "is not loaded by every version of Claude Code; supply it as CLAUDE.md too"
        if size > _BASH_OUTPUT_BYTES:
            return (
                f"may be too large to reach the model whole: Claude Code cuts `cat` at "
                f"{_BASH_OUTPUT_BYTES:,} bytes and Read at 25,000 tokens"
            )
        return None

    def framings(self, text: str) -> set[str]:
        lines = LinewiseRead().forms(text)[-1].split("\n")
        numbered = "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))
        return {*TrimmedRead().forms(text), numbered.rstrip()}

    def spellings(self, folder: str) -> set[str]:
        return {folder, re.sub(r"[^A-Za-z0-9]", "-", folder)}

    def recorded_context(self, task: Task, places: Places) -> dict[str, Any] | None:
        config = places.user_config if self.is_replica(task.runtime) else f"{places.home}/cfg"
        for record in Path(config).glob(f"projects/*/{places.session}.jsonl"):
            with suppress(OSError, DecodeError, UnicodeDecodeError, RecursionError):
                return _context_of(record) if record.is_file() else None
        return None


def _permission_mode(task: Task) -> str:
    """No one is there to permit an action, and isolation holds whatever it does."""
    is_stated = not task.runtime.settings.keys().isdisjoint(("allowed_tools", "permission_mode"))
    if is_stated or task.runtime.isolation == "process":
        return convert(task.runtime.settings, ClaudeSettings).permission_mode
    return "bypassPermissions"


def _surroundings(task: Task, settings: ClaudeSettings) -> list[str]:
    """The flags that decide what Claude Code loads, and which tools it offers."""
    if settings.full_configuration:
        return [] if settings.tools is None else ["--tools", ",".join(settings.tools)]
    tools = settings.tools
    if tools is None:
        tools = (*_BARE_TOOLS, *(["Skill"] if "skills" in task.loads else []))
    if {"instructions", "skills"} & set(task.loads):
        mode = ["--setting-sources", "project"]  # each of the others hides the room's own files
    else:
        mode = [] if "servers" in task.loads else ["--safe-mode"]
        is_free = _permission_mode(task) == "bypassPermissions"
        mode += ["--setting-sources", "user"] if is_free else ["--restricted"]
    no_attribution = '{"attribution":{"commit":"","pr":""}}'
    return [*mode, "--strict-mcp-config", "--tools", ",".join(tools), "--settings", no_attribution]


@frozen(kw_only=True)
class _Recorded:
    type: str = ""
    attachment: dict[str, Any] = Factory(dict)
    rendered: Any = None


def _context_of(record: Path) -> dict[str, Any] | None:
    """What is attached before the first reply, and the snapshot with tools that follows it."""
    attachments: list[list[Any]] = []
    replied = False
    with record.open("rb") as file:
        for raw in iter(partial(file.readline, ceilings.STREAM_LINE_BYTES), b""):
            line = msgspec.json.decode(raw, type=_Recorded)
            replied = replied or line.type == "assistant"
            if line.type != "attachment":
                continue
            attachment, kind = line.attachment, convert(line.attachment, Typed).type
            if kind == _SNAPSHOT and "tools" in attachment:
                return {
                    "system": [attachment.get("cliPrefix"), attachment.get("systemPrompt")],
                    "tools": attachment["tools"],
                    "attachments": sorted(attachments, key=lambda pair: pair[0]["type"]),
                }
            if kind != _SNAPSHOT and not replied:
                masked = {"date": None} if kind == "date" else {}
                attachments.append([attachment | masked, line.rendered])
    return None


@frozen
class _CacheWrites:
    ephemeral_1h_input_tokens: Count = 0


@frozen(kw_only=True)
class _Usage:
    """The Messages API leaves both cache counts out of `input_tokens`."""

    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_creation: _CacheWrites | None = None

    @property
    def tokens(self) -> Tokens:
        cached, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        return Tokens.with_cache_apart(
            self.input_tokens or 0, cached, written, self.output_tokens or 0
        )


@frozen(kw_only=True)
class _Block:
    type: str
    id: str = ""
    name: str = ""
    text: str = ""
    thinking: str = ""
    input: dict[str, Any] = Factory(dict)
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


@frozen(kw_only=True)
class _Message:
    id: str = ""
    model: str = ""
    content: str | tuple[_Block, ...] = ()
    usage: _Usage = _Usage()

    @property
    def blocks(self) -> tuple[_Block, ...]:
        return () if isinstance(self.content, str) else self.content


@frozen(kw_only=True)
class _Result:
    is_error: bool
    subtype: str = ""
    terminal_reason: str | None = None
    result: str | None = None
    errors: tuple[str, ...] = ()
    structured_output: Any = None
    total_cost_usd: Amount | None = None
    api_error_status: int | None = None
    error: Any = None
    stop_reason: str | None = None
    permission_denials: tuple[Any, ...] = ()

    @property
    def failed(self) -> bool:
        """Any one of its error fields counts, whatever the others say."""
        errors = self.is_error, self.api_error_status, self.errors, self.error
        return (
            any(errors) or self.subtype.startswith("error") or self.terminal_reason != "completed"
        )


class _ModelUsage(msgspec.Struct, rename="camel"):
    input_tokens: Count
    cache_read_input_tokens: Count
    cache_creation_input_tokens: Count
    output_tokens: Count


@frozen(kw_only=True)
class _Progress:
    type: str
    usage: _Usage = _Usage()


@frozen
class _Server:
    name: str
    status: str


@frozen
class _RateLimit:
    status: str


class ClaudeStream(Stream):
    never_the_answer = ("user", "system", "stream_event", "tool_use", "thinking")

    def __init__(self) -> None:
        super().__init__()
        self._result: _Result | None = None
        self._tool_calls: dict[str, tuple[str, str]] = {}
        self._reply = ""
        self._earlier_replies = 0
        self._this_reply = Tokens()
        self._out_of_quota = False
        self._last_text = ""
        self._started_with: str | None = None
        self._error_code: str | None = None
        self._denied_calls: set[str] = set()
        self.denied = 0

    def read(self, message: dict[str, Any]) -> Iterator[Step]:
        own = not message.get("parent_tool_use_id")
        match convert(message, Typed).type:
            case "assistant":
                if own:
                    self._error_code = convert(message.get("error"), str | None)
                yield from self._assistant(convert(message.get("message"), _Message), own=own)
            case "user":
                blocks = convert(message.get("message"), _Message).blocks
                yield from (
                    self._tool_result(b, own=own) for b in blocks if b.type == "tool_result"
                )
            case "stream_event":
                event = convert(message.get("event"), _Progress)
                if event.type == "message_delta":
                    self._count(evolve(self._this_reply, output=event.usage.tokens.output))
            case "system" if message.get("subtype") in _SYSTEM:
                self._system(message)
                yield Step("system", message["subtype"])
            case "rate_limit_event":
                self._out_of_quota = (
                    convert(message.get("rate_limit_info"), _RateLimit).status == "rejected"
                )
                yield Step("rate_limit_event")
            case "result":
                yield Step(
                    "result", status="failed" if self._finish(message).failed else "completed"
                )
            case "system":
                pass  # progress notes, which would crowd everything else out of the stored events
            case _:
                yield Step("other")

    def steps_in(self, message: dict[str, Any]) -> Iterator[TrajectoryStep]:
        kind, by_subagent = message["type"], bool(message.get("parent_tool_use_id"))
        if kind in ("assistant", "user"):
            said = convert(message["message"], _Message)
            is_the_models = kind == "assistant" and said.model != "<synthetic>"
            if is_the_models:
                yield TrajectoryStep(kind="request", id=said.id, model=said.model)
            blocks = said.blocks or [_Block(type="text", text=text_in(said.content or ""))]
            steps = (_step_of(block, is_the_models=is_the_models) for block in blocks)
            yield from (evolve(step, by_subagent=by_subagent) for step in steps if step)
        elif kind == "stream_event" and message["event"]["type"] == "message_delta":
            # Only here is the count of output more than a placeholder.
            yield TrajectoryStep(kind="request", id=self._reply, tokens=self._this_reply)
        elif message.get("subtype") == "permission_denied":
            call = convert(message.get("tool_use_id"), str | None)
            yield TrajectoryStep(kind="tool", id=call, status="declined")

    def ending(self, exit_code: int | None) -> Ending | ProviderError:
        if (result := self._result) is None:
            if self.answer_lost and exit_code == 0:
                return Ending("finished")
            return Ending("runtime", f"Claude Code {exited(exit_code)} with no result")
        said = result.result or "; ".join(result.errors) or str(result.error or result.subtype)
        if result.stop_reason == "refusal":
            return ProviderError(said, codes=("refusal",))
        if exit_code == 0 and not result.failed:
            return Ending("finished")
        if result.terminal_reason == "max_turns":
            return Ending("requests", "used up its requests_per_call")
        if result.terminal_reason == "budget_exhausted":
            return Ending("tokens", "used up its --max-budget-usd")
        if result.terminal_reason in _OF_THE_PROVIDER or result.api_error_status:
            code = (
                "usage_limit_reached"
                if self._out_of_quota
                else _OF_THE_PROVIDER.get(result.terminal_reason or "") or self._error_code
            )
            return ProviderError(said, result.api_error_status, (code,) if code else ())
        return Ending(
            "runtime", f"Claude Code {exited(exit_code)}: {result.terminal_reason}: {said}"
        )

    def _system(self, message: dict[str, Any]) -> None:
        self.retrying = message["subtype"] == "api_retry"
        if message["subtype"] == "init":
            self._started_with = convert(message.get("model"), str | None)
            servers = convert(message.get("mcp_servers") or (), tuple[_Server, ...])
            self.failed_servers = [server.name for server in servers if server.status == "failed"]
        elif message["subtype"] == "permission_denied":
            self.denied = (self.denied or 0) + 1
            if (call := convert(message.get("tool_use_id"), str | None)) in self._tool_calls:
                self._denied_calls.add(str(call))

    def _assistant(self, message: _Message, *, own: bool) -> Iterator[Step]:
        if message.model == "<synthetic>":
            yield Step("assistant", "synthetic")
            return
        self.retrying = False
        if own:
            self.over = False
            self.note_model(message.model)
        elif len(self.helper_models) < 16:
            self.helper_models[message.model[:200]] = None
        # Every block of one reply is an event of its own, with the same id and usage.
        is_new = message.id != self._reply
        if is_new:
            self._reply = message.id
            self.note_id(message.id)
            self._earlier_replies += self._this_reply.total
            self._count(message.usage.tokens)
        for block in message.blocks:
            command = None
            if own and block.text:
                self._last_text, self.answer_lost = block.text, False
            if block.type == "tool_use" and len(self._tool_calls) < _OPEN_TOOL_CALLS:
                stated = map(block.input.get, ("file_path", "command", "skill"))
                subject = str(next(filter(None, stated), ""))
                self._tool_calls[block.id] = block.name, subject[:20_000]
                command = subject if block.name == "Bash" else None
            yield Step(
                "assistant", label(block.type, _BLOCKS), command=command, delivers=is_new and own
            )

    def _count(self, reply: Tokens) -> None:
        self._this_reply = reply
        self.tokens_at_least = self._earlier_replies + reply.total

    def _tool_result(self, block: _Block, *, own: bool) -> Step:
        tool, subject = self._tool_calls.pop(block.tool_use_id, ("", ""))
        status = "failed" if block.is_error else "completed"
        if block.tool_use_id in self._denied_calls:
            self._denied_calls.remove(block.tool_use_id)
            status = "declined"
        labels = "tool_result", label(tool, _TOOLS), status
        text = block.content if isinstance(block.content, str) else None
        exit_code = None if block.is_error else 0
        if tool == "Bash":
            return Step(
                *labels,
                command=subject,
                exit_code=exit_code,
                output="" if text == _NO_OUTPUT else text,
                rule="claude-bash-v1",
                awaits_delivery=True,
                by_subagent=not own,
            )
        if tool == "Read":
            return Step(
                *labels,
                opened=subject,
                exit_code=exit_code,
                output=text and _without_line_numbers(text),
                rule="claude-read-v1",
                awaits_delivery=True,
                by_subagent=not own,
            )
        lists = tool == "Glob" and own
        return Step(
            *labels,
            tool=tool,
            skill=subject if tool == "Skill" else None,
            exit_code=exit_code,
            output=text if lists else None,
            lists=lists,
        )

    def _finish(self, message: dict[str, Any]) -> _Result:
        self.over = True
        self._result = result = convert(message, _Result)
        self.denied = max(self.denied or 0, len(result.permission_denials))
        self.usd_estimate = result.total_cost_usd
        self.note_id(
            message.get("session_id") if message.get("session_id") not in self.ids else None
        )
        self.answer = None
        if not result.failed:
            structured = result.structured_output
            stated = result.result if structured is None else json.dumps(structured)
            self.answer = stated or self._last_text
            self.answer_lost &= not stated
        # `usage` can omit the last reply, and `modelUsage` does not.
        by_model = {
            model[:200]: Tokens.with_cache_apart(*msgspec.structs.astuple(used))
            for model, used in convert(message.get("modelUsage"), dict[str, _ModelUsage]).items()
        }
        total = sum(by_model.values(), Tokens())
        for_an_hour = (
            convert(message.get("usage") or {}, _Usage).cache_creation or _CacheWrites()
        ).ephemeral_1h_input_tokens
        # Zeros are true only if no model ever replied.
        self.tokens = (
            evolve(total, cache_write_1h=for_an_hour) if total.total or not self.models else None
        )
        self.tokens_at_least = max(self.tokens_at_least, total.total)
        self._note_helpers(by_model)
        return result

    def _note_helpers(self, by_model: Mapping[str, Tokens]) -> None:
        """`modelUsage` has the names asked for, and alone shows a model that did a side task."""
        if len(by_model) == 1 and not self.helper_models:
            if not self.models:
                self.note_model(*by_model)
            return
        own = (*self.models, *filter(None, [self._started_with]))
        for model, used in list(by_model.items())[:16]:
            if not any(same_model(model, name) for name in own):
                self.tokens_by_helper[model] = used
                if not any(same_model(model, name) for name in self.helper_models):
                    self.helper_models[model] = None


def _step_of(block: _Block, *, is_the_models: bool) -> TrajectoryStep | None:
    if block.type == "tool_use":
        return tool_call(block.id, block.name, block.input, edits=block.name in _EDITING_TOOLS)
    if block.type == "tool_result":
        output = text_in(block.content)
        failed = re.match(r"Exit code (\d{1,9})\b", output) if block.is_error else None
        return TrajectoryStep(
            kind="tool",
            id=block.tool_use_id,
            status="failed" if block.is_error else "completed",
            exit_code=int(failed[1]) if failed else None,
            output=output,
        )
    if block.thinking:
        return TrajectoryStep(kind="reasoning", text=block.thinking)
    if block.text:
        return TrajectoryStep(kind="message" if is_the_models else "notice", text=block.text)
    return None


def _without_line_numbers(text: str) -> str | None:
    if text.startswith(_EMPTY_FILE):
        return ""
    lines = [line.partition("\t") for line in text.split("\n")]
    if not all(number.isdecimal() and tab for number, tab, _ in lines):
        return None
    return "\n".join(line for _, _, line in lines)


ADAPTER = Claude()
