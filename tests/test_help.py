"""Finding one's way among the commands."""

import re
import subprocess
from pathlib import Path

from support import HARNESS, ROOT, program


def test_the_help_has_every_command_once_under_a_job(shop):
    jobs = re.findall(r"^(\w.*):\n((?:  .*\n)+)", shop.cli("--help").out, re.MULTILINE)[1:]
    listed = {job: re.findall(r"^  (\w+)", lines, re.MULTILINE) for job, lines in jobs}
    sources = "".join(path.read_text() for path in ROOT.glob("harness/cli/[!_]*.py"))
    names = [name for commands in listed.values() for name in commands]
    assert len(set(names)) == len(names) == len(re.findall(r"@click\.(command|group)", sources))
    assert listed["Publish and review"] == ["export", "verify", "review", "replicate"]
    assert "Did you mean 'verify'" in shop.cli("verfy", expect=2).err


def in_shell(shop, name, script):
    env = shop.env | {"PATH": f"{Path(HARNESS).parent}:{shop.env['PATH']}"}
    command = [program(name), "-c", script]
    return subprocess.check_output(command, cwd=shop.root, env=env, text=True).split()


def test_bash_completes_commands_options_and_choices_and_leaves_paths_to_itself(shop):
    def completed(*words):
        return in_shell(
            shop,
            "bash",
            'eval "$(harness completion bash)"; compopt() { echo "$@"; }; '
            f"COMP_WORDS=(harness {' '.join(words)}); COMP_CWORD={len(words)}; "
            '$(complete -p harness | grep -o "_harness\\w*") harness; echo "${COMPREPLY[@]}"',
        )

    assert completed("rep") == ["report", "replicate"]
    assert completed("import", "s") == ["swebench"]
    assert completed("verify", "--r") == ["--roots", "--regrade", "--rebuild"]
    assert completed("export", "--withhold", "s") == ["scripts"]
    assert completed("run", "pl") == ["-o", "default"]


def test_zsh_completes_too(shop):
    script = (
        'compdef() { completer=$1 }; eval "$(harness completion zsh)"; '
        "_describe() { print -l ${${(P)3}%%:*} }; words=(harness rep); CURRENT=2; $completer"
    )
    assert in_shell(shop, "zsh", script) == ["report", "replicate"]


def test_verify_loads_no_other_command_and_nothing_that_signs_or_launches(shop):
    shop.run()
    loaded = shop.cli("verify", "runs/r1", env={"PYTHONVERBOSE": "1"}).err
    modules = set(re.findall(r"^import 'harness\.([\w.]+)'", loaded, re.MULTILINE))
    assert {name for name in modules if name.startswith("cli.")} == {"cli.common", "cli.verify"}
    assert {name for name in modules if name.startswith("tools.")} == {"tools.verifying"}
    assert modules.isdisjoint(
        {"integrity.keys", "store.journal", "agents.base", "sandbox", "rooms"}
    )


def test_the_help_loads_only_the_commands(shop):
    loaded = shop.cli("--help", env={"PYTHONVERBOSE": "1"}).err
    assert set(re.findall(r"^import 'harness\.(\w+)", loaded, re.MULTILINE)) == {"base", "cli"}
