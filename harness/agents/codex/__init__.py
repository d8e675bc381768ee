"""OpenAI's Codex CLI, as `codex exec --json`."""

import json
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from attrs import frozen
from msgspec import convert

from harness.agents.base import (
    Agent,
    AgentFacts,
    Installation,
    Launch,
    Places,
    Starter,
    Stream,
    Task,
    config_folder,
)
from harness.agents.codex.stream import SANDBOX_ERRORS, CodexStream, tool_prefix
from harness.agents.guides import Guide
from harness.base.globs import Globs
from harness.records.plan import Provider
from harness.sandbox.bubblewrap import USER_NAMESPACES

_TOOL_OUTPUT_BYTES = 40_000
_INSTRUCTION_BYTES = 32_768
_INSTRUCTION_FILES = ("AGENTS.md", "AGENTS.override.md")
_FEATURES_OFF = ("plugins", "apps", "hooks", "goals", "view_image", "unbounded_connection_retries")
# As long as the other agents wait.
_SERVER_START_SECONDS = 30
_NAMES_ALONE_SINCE = (0, 177)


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
        npm_package="@openai/codex",
        starter=Starter(
            model="gpt-6-luna",
            provider=Provider(url="https://api.openai.com/v1", key_env="OPENAI_API_KEY"),
            is_default=True,
        ),
        needs_model=True,
        destination="OpenAI, on your Codex login",
        own_sandbox="Codex's own sandbox keeps the model's commands to the room",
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
        # The user's login is used where it lies: a copy that refreshed would log them out.
        own_state = f"{places.home}/.codex"
        env = {"CODEX_HOME": own_state if task.provider else places.user_config}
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
        """npm's launcher is the same file in many versions, so pin and run what lies behind it."""
        program = found.resolve()
        if program.suffix == ".js":
            program = _native_binary(program.parents[1]) or program
        if len(program.parents) > 3 and program.parents[2].name == "vendor":
            return Installation(program, {"vendor": program.parents[1]})
        return Installation(program, {"siblings": program.with_name("codex-*")})

    def user_config(self, environ: Mapping[str, str]) -> Path | None:
        return config_folder(environ.get("CODEX_HOME"), ".codex")

    def configuration(self, task: Task, user_config: Path | None) -> dict[str, Path]:
        files = {"/etc/codex": Path("/etc/codex")} if not task.runtime.is_isolated else {}
        if task.provider is None and user_config:
            names = (*_INSTRUCTION_FILES, *(["skills"] if "skills" in task.loads else []))
            files |= {f"CODEX_HOME/{name}": user_config / name for name in names}
        return files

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
        error = next((line for line in said if line.startswith(SANDBOX_ERRORS)), None)
        return error and f"Codex's own sandbox cannot start here: {error}; {USER_NAMESPACES}"

    def warnings(self, task: Task, program: Path, version: str | None) -> Iterator[str]:
        settings = convert(task.runtime.settings, CodexSettings)
        if task.provider is None and settings.subagents:
            yield "Codex leaves sub-agents out of its usage; add [provider] to count them"
        number = tuple(map(int, re.findall(r"\d+", version or "")))
        if (
            "skills" in task.loads
            and number >= _NAMES_ALONE_SINCE
            and not settings.skill_descriptions
        ):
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
        return tool_prefix(server)

    def file_warning(self, task: Task, path: str, size: int, beside: Sequence[str]) -> str | None:
        if path in _INSTRUCTION_FILES and size > _INSTRUCTION_BYTES:
            return f"is over 32 KiB, and Codex loads only that much of an {path}"
        if size > _TOOL_OUTPUT_BYTES:
            return (
                f"is too large to reach the model whole: Codex cuts at {_TOOL_OUTPUT_BYTES:,} bytes"
            )
        return None


def _native_binary(package: Path) -> Path | None:
    machine = {"arm64": "aarch64"}.get(platform.machine(), platform.machine())
    triple = f"{machine}-apple-darwin" if sys.platform == "darwin" else f"{machine}-*-linux-*"
    homes = (
        package,
        *package.glob("node_modules/@openai/codex-*"),
        *package.parent.glob("codex-*"),
    )
    found = (path for home in homes for path in home.glob(f"vendor/{triple}/*/codex"))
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
