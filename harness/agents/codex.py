"""OpenAI's Codex CLI, as `codex exec --json`."""

import json
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen
from msgspec import convert

from harness.agents import shell
from harness.agents.base import (
    Agent,
    AgentFacts,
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
    label,
    managed_preferences,
)
from harness.agents.guides import Guide
from harness.agents.packages import NpmPackage
from harness.agents.steps import text_in, tool_call
from harness.base.globs import Globs
from harness.base.words import exited
from harness.records.fields import Count
from harness.records.plan import Provider
from harness.records.rows import Ending, Tokens
from harness.records.trajectory import StepStatus, TrajectoryStep
from harness.sandbox.host.bubblewrap import USER_NAMESPACES

_TOOL_OUTPUT_BYTES = 40_000
_INSTRUCTION_BYTES = 32_768
_INSTRUCTION_FILES = ("AGENTS.md", "AGENTS.override.md")
_FEATURES_OFF = ("plugins", "apps", "hooks", "goals", "view_image", "unbounded_connection_retries")
# As long as the other agents wait.
_SERVER_START_SECONDS = 30
_NAMES_ALONE_SINCE = (0, 177)
# How an error of its own sandbox begins.
_SANDBOX_ERRORS = ("bwrap:", "sandbox-exec:")


@frozen(kw_only=True)
class CodexSettings:
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] = "low"
    subagents: bool = False
    # Newer versions list a skill by its name alone. Older ones refuse this setting.
    skill_descriptions: bool = False


class Codex(Agent):
    facts = AgentFacts(
        executable="codex",
        settings=CodexSettings,
        version_pattern=r"codex-cli (\S+)",
        package=NpmPackage(
            name="@openai/codex", builds=("@openai/codex-{system}",), program="vendor/*/*/codex"
        ),
        starter=Starter(
            model="gpt-6-luna",
            provider=Provider(url="https://api.openai.com/v1", key_env="OPENAI_API_KEY"),
            is_default=True,
        ),
        needs_model=True,
        destination="OpenAI, on your Codex login",
        own_sandbox="Codex's own sandbox keeps the model's commands to the room",
        vendor_hosts=(
            *("chatgpt.com:443", "api.openai.com:443"),
            *("auth.openai.com:443", "auth.api.openai.org:443"),
        ),
        managed={
            "linux": ("/etc/codex",),
            "darwin": ("/etc/codex", *managed_preferences("com.openai.codex")),
        },
        reports_usage_of_failures=False,
        inherited_files=("AGENTS.md",),
        user_files={f"CODEX_HOME/{name}": name for name in _INSTRUCTION_FILES},
        loadable={
            "instructions": Globs(_INSTRUCTION_FILES),
            "skills": Globs([".agents/skills/**/SKILL.md", ".codex/skills/**/SKILL.md"]),
            "servers": Globs([".codex/config.toml"]),
        },
        defers_server_tools=True,
        volatile_keys=("prompt_cache_key", "client_metadata", "id"),
        volatile_text=(
            r"(?<=/codex-arg0)\w{6}",
            r"(?<=<current_date>)[^<]*",
            r"(?<=<timezone>)[^<]*",
            r"(?<=<shell>)[^<]*",
        ),
    )

    def launch(self, task: Task, places: Places) -> Launch:
        # With no isolation, the login is used where it lies: renewing a copy would log a user out.
        own_state = f"{places.home}/.codex"
        has_own_home = task.provider or task.runtime.is_isolated
        env = {"CODEX_HOME": own_state if has_own_home else places.user_config}
        if task.provider:
            env["BENCH_KEY"] = places.token
        argv = [*places.program, "exec", "--json", "--ephemeral", "--skip-git-repo-check"]
        argv += ["--ignore-rules", "--ignore-user-config", "--strict-config"]
        for key, value in _configuration(task, places).items():
            argv += ["-c", f"{key}={_toml(value)}"]
        argv += ["-m", str(task.model), *places.args, "-"]
        return Launch(argv=argv, env=env, stdin=task.prompt, folders=[own_state])

    def stream(self) -> Stream:
        return CodexStream()

    def installation(self, found: Path) -> Installation:
        program = super().installation(found).program
        if program.suffix == ".js":
            program = _bundled_binary(program.parents[1]) or program
        if len(program.parents) > 3 and program.parents[2].name == "vendor":
            return Installation(program, {"vendor": program.parents[1]})
        return Installation(program, {"siblings": program.with_name("codex-*")})

    def user_config(self, environ: Mapping[str, str]) -> Path | None:
        return config_folder(environ.get("CODEX_HOME"), ".codex")

    def configuration(self, task: Task, user_config: Path | None) -> dict[str, Path]:
        if task.provider or task.runtime.is_isolated or user_config is None:
            return {}
        names = [*_INSTRUCTION_FILES, "skills"] if "skills" in task.loads else _INSTRUCTION_FILES
        return {f"CODEX_HOME/{name}": user_config / name for name in names}

    def login_files(self, task: Task, user_config: Path | None) -> dict[str, Path]:
        if task.provider or "CODEX_API_KEY" in task.runtime.secrets or user_config is None:
            return {}
        return {".codex/auth.json": user_config / "auth.json"}

    def missing_login(self, task: Task, environ: Mapping[str, str]) -> str | None:
        login = (self.user_config(environ) or Path("$CODEX_HOME")) / "auth.json"
        if task.provider or "CODEX_API_KEY" in task.runtime.secrets or login.exists():
            return None
        return f"Codex has no login ({login} is missing); run `codex login`, or add [provider]"

    def sandbox_problem(
        self, task: Task, program: Sequence[str], run: Callable[[Sequence[str]], str]
    ) -> str | None:
        # Under our isolation it uses none, and a script in its place may have no such command.
        if task.runtime.is_isolated or len(program) > 1:
            return None
        said = run([*program, "sandbox", "--", "true"]).splitlines()
        error = next((line for line in said if line.startswith(_SANDBOX_ERRORS)), None)
        return error and f"Codex's own sandbox cannot start here: {error}; {USER_NAMESPACES}"

    def warnings(self, task: Task, program: Path, version: str | None) -> Iterator[str]:
        settings = convert(task.runtime.settings, CodexSettings)
        if task.provider is None and settings.subagents:
            yield "Codex leaves sub-agents out of its usage; add [provider] to count them"
        number = tuple(map(int, re.findall(r"\d+", version or "")))
        lists_names_alone = number >= _NAMES_ALONE_SINCE and not settings.skill_descriptions
        if lists_names_alone and "skills" in task.loads:
            yield (
                f"Codex {version} tells the model each skill's name, and not its description; "
                "that is its own default, which settings.skill_descriptions = true changes"
            )

    def may_run_any_command(self, task: Task) -> bool:
        return True

    def why_not_loaded(self, path: str, room: Mapping[str, str]) -> str | None:
        if path == "AGENTS.md" and room.get("AGENTS.override.md", "").strip():
            return "AGENTS.override.md takes its place; remove that"
        if self.facts.loads(path) != "skills":
            return super().why_not_loaded(path, room)
        if room[path].startswith("\ufeff"):
            return "a byte-order mark hides its front matter; save it without one"
        return Guide(path, room[path]).lacks("description")

    def server_prefix(self, server: str) -> str:
        return _tool_prefix(server)

    def file_warning(self, task: Task, path: str, size: int, beside: Sequence[str]) -> str | None:
        if path in _INSTRUCTION_FILES and size > _INSTRUCTION_BYTES:
            return f"is over 32 KiB, and Codex loads only that much of an {path}"
        if size > _TOOL_OUTPUT_BYTES:
            return (
                f"is too large to reach the model whole: Codex cuts at {_TOOL_OUTPUT_BYTES:,} bytes"
            )
        return None


def _bundled_binary(package: Path) -> Path | None:
    """Older versions hold the builds for all platforms in the one package."""
    machine = {"arm64": "aarch64"}.get(platform.machine(), platform.machine())
    triple = f"{machine}-apple-darwin" if sys.platform == "darwin" else f"{machine}-*-linux-*"
    found = package.glob(f"vendor/{triple}/*/codex")
    return next((path.resolve() for path in found if path.is_file()), None)


def _configuration(task: Task, places: Places) -> dict[str, object]:
    settings = convert(task.runtime.settings, CodexSettings)
    config: dict[str, object] = {
        "model_reasoning_effort": settings.reasoning_effort,
        "approval_policy": "never",
        "web_search": "disabled",
        "project_doc_max_bytes": _INSTRUCTION_BYTES if "instructions" in task.loads else 0,
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "agents.enabled": settings.subagents,
        "allow_login_shell": False,  # a login shell would drop the arm's tools from PATH
        "shell_environment_policy": _shell_variables(task),
        "skills": {"include_instructions": "skills" in task.loads, "bundled": {"enabled": False}},
        "features": dict.fromkeys(_FEATURES_OFF, False),
    }
    if settings.skill_descriptions:
        config["features.omit_skill_descriptions"] = False
    for server in task.servers:
        config[f"mcp_servers.{server}"] = {
            "command": f"{places.servers}/{server}",
            "env_vars": list(task.runtime.secrets),
            "required": True,
            "startup_timeout_sec": _SERVER_START_SECONDS,
            "default_tools_approval_mode": "approve",
        }
    if not task.runtime.is_isolated:
        # Codex's own read-only mode would show the corpus, and with it the answers.
        shown = {":minimal": "read", ":workspace_roots": task.runtime.access}
        shown |= dict.fromkeys(places.readable, "read")
        if task.runtime.access == "write":
            shown[places.tmp] = "write"
        config |= {"default_permissions": "room", "permissions.room.filesystem": shown}
    else:
        config["sandbox_mode"] = "danger-full-access"  # it already runs inside stricter isolation
    if task.provider:
        config["model_provider"] = "bench"
        config["model_providers.bench"] = {
            "name": "bench",
            "base_url": places.gateway,
            "wire_api": "responses",
            "env_key": "BENCH_KEY",
            "request_max_retries": 0,
            "stream_max_retries": 0,
            "stream_idle_timeout_ms": task.patience_ms,
        }
    return config


def _shell_variables(task: Task) -> dict[str, object]:
    """In a fresh room, every variable is there for the commands: the plan's, or the image's."""
    if task.runtime.room != "fresh":
        return {"inherit": "core", "set": task.runtime.env}
    hidden = ["BENCH_KEY", "CODEX_HOME", *task.runtime.secrets]
    return {"inherit": "all", "ignore_default_excludes": True, "exclude": hidden}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


# An action that Codex refuses, and a server that does not start, are only in its log.
_REFUSED = re.compile(r"\S+ ERROR codex_core::tools::router: error=(.*\b[Rr]eject(?:ed)?\b.*)")
_NO_SERVER = re.compile(r"required MCP servers failed to initialize: ([\w-]+)")
# It gives the end of a usage limit only so, with no zone.
_RESET_TIME = re.compile(r"(?<=ry again at ).*?\d:\d\d [AP]M")
_EVENTS = (
    *("thread.started", "turn.started", "turn.completed", "turn.failed", "error"),
    *("item.started", "item.updated", "item.completed"),
)
_ITEMS = (
    *("agent_message", "reasoning", "command_execution", "file_change", "web_search"),
    *("collab_tool_call", "mcp_tool_call", "todo_list", "error"),
)
_TEXTS: dict[str, Literal["message", "reasoning", "notice"]] = {
    "agent_message": "message",
    "reasoning": "reasoning",
    "error": "notice",
}
_STATUSES = ("in_progress", "completed", "failed", "declined")


def _tool_prefix(server: str) -> str:
    return f"mcp__{server.replace('-', '_')}__"


@frozen(kw_only=True)
class _Item:
    type: str
    status: str | None = None
    text: str | None = None
    message: str = ""
    command: str | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    server: str = ""
    tool: str = ""
    id: str | None = None
    result: Any = None
    error: Any = None


def _tool_call(item: _Item, stated: dict[str, Any]) -> TrajectoryStep:
    if item.type == "command_execution":
        return tool_call(item.id, "exec_command", {"command": shell.unwrapped(item.command or "")})
    if item.type == "mcp_tool_call":
        return tool_call(item.id, _tool_prefix(item.server) + item.tool, stated.get("arguments"))
    if item.type == "file_change":  # the stream names the files, and has none of their text
        changes = convert(stated.get("changes", []), list[dict[str, Any]])
        named = "\n".join(f"{change.get('kind')} {change.get('path')}" for change in changes)
        return tool_call(item.id, item.type, {"changes": named}, edits=True)
    own = {key: value for key, value in stated.items() if key not in ("id", "type", "status")}
    return tool_call(item.id, item.type, own)


def _with_result(step: TrajectoryStep, item: _Item) -> TrajectoryStep:
    output = item.aggregated_output
    if item.type == "mcp_tool_call":
        output = text_in(item.error or item.result)
    status: StepStatus = "completed" if item.status in ("completed", None) else "failed"
    if item.status == "declined":
        status = "declined"
    return evolve(step, status=status, exit_code=item.exit_code, output=output)


@frozen(kw_only=True)
class _Usage:
    input_tokens: Count
    output_tokens: Count
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0


@frozen
class _Failure:
    message: str


class CodexStream(Stream):
    never_the_answer = tuple(kind for kind in _ITEMS if kind != "agent_message")

    def __init__(self) -> None:
        super().__init__()
        self._last_message: str | None = None
        self._completed = False
        self._failure: str | None = None
        self._sandbox_error: str | None = None
        self._a_command_ran = False
        self.denied: int = 0

    def read_stderr(self, line: str) -> Iterator[TrajectoryStep]:
        if refused := _REFUSED.match(line):
            self.denied += 1
            yield TrajectoryStep(kind="tool", status="declined", output=refused[1])
        if server := _NO_SERVER.search(line):
            self.failed_servers = [server[1]]

    def read(self, message: dict[str, Any]) -> Iterator[Step]:
        kind = label(convert(message, Typed).type, _EVENTS) or "other"
        self.retrying = kind == "error"
        if kind.startswith("item."):
            yield self._item(kind, convert(message.get("item"), _Item))
            return
        if kind == "thread.started":
            self.note_id(message.get("thread_id"))
        elif kind == "turn.failed":
            self.over, self._failure = True, "the turn failed"
            self._failure = convert(message.get("error"), _Failure).message
        elif kind == "turn.completed":
            self.over = self._completed = True
            self.answer = self._last_message
            self._take_usage(convert(message.get("usage"), _Usage))
        yield Step(kind)

    def steps_in(self, message: dict[str, Any]) -> Iterator[TrajectoryStep]:
        if not message["type"].startswith("item."):
            if message["type"] == "error":
                yield TrajectoryStep(kind="notice", text=convert(message, _Failure).message)
            return
        item, has_ended = convert(message["item"], _Item), message["type"] == "item.completed"
        if item.type not in _TEXTS:
            step = _tool_call(item, message["item"])
            yield _with_result(step, item) if has_ended else step
        elif has_ended:
            yield TrajectoryStep(kind=_TEXTS[item.type], text=item.text or item.message)

    def ending(self, exit_code: int | None) -> Ending | ProviderError:
        if self._failure:
            return ProviderError(
                _RESET_TIME.sub(r"\g<0> in the call's TZ (UTC by default)", self._failure)
            )
        if self._sandbox_error and not self._a_command_ran:
            return Ending("runtime", f"Codex's sandbox cannot start: {self._sandbox_error}")
        if not self._completed:
            return Ending("runtime", f"Codex {exited(exit_code)} before its turn completed")
        if exit_code != 0:
            return Ending("runtime", f"Codex {exited(exit_code)}")
        return Ending("finished")

    def _item(self, kind: str, item: _Item) -> Step:
        labels = kind, label(item.type, _ITEMS), label(item.status, _STATUSES)
        if kind != "item.completed":
            return Step(*labels, command=item.command)
        output = item.aggregated_output
        if item.type == "agent_message":
            self._last_message, self.answer_lost = item.text, False
        elif item.type == "error" and item.message.startswith("model rerouted:"):
            other = re.search(r"-> (\S+)", item.message)
            self.note_model(other[1] if other else "another model")
        elif item.type == "command_execution":
            if item.exit_code and output and output.startswith(_SANDBOX_ERRORS):
                self._sandbox_error = output.partition("\n")[0]
            else:
                self._a_command_ran = True
            exit_code = item.exit_code
            if exit_code == 0 and item.status != "completed":
                exit_code = None
            return Step(*labels, command=item.command, exit_code=exit_code, output=output)
        elif item.type == "mcp_tool_call":
            exit_code = 0 if item.status == "completed" else None
            return Step(*labels, tool=_tool_prefix(item.server) + item.tool, exit_code=exit_code)
        return Step(*labels)

    def _take_usage(self, usage: _Usage) -> None:
        # Codex prints zeros when the provider gave no usage.
        if usage.input_tokens or usage.output_tokens:
            self.tokens = (self.tokens or Tokens()) + Tokens(
                input=usage.input_tokens,
                cached=usage.cached_input_tokens,
                cache_write=usage.cache_write_input_tokens,
                output=usage.output_tokens,
            )
            self.tokens_at_least = self.tokens.total
