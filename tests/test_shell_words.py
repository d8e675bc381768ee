"""The commands that count as simple, against real shells."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.adapters import shell
from support import program

PIECES = [
    "a",
    "a.txt",
    "b c",
    "é",
    "./",
    "/",
    "../",
    "-",
    "--",
    " ",
    " ",
    "\t",
    "\n",
    "'",
    '"',
    "\\",
]
PIECES += [
    "$x",
    "$",
    "*",
    "?",
    "~",
    "#",
    "!",
    "=",
    ";",
    "&",
    "|",
    "<",
    "(",
    "`",
    "{a,b}",
    "'b c'",
    '"a.txt"',
    "\\ ",
]


@pytest.mark.parametrize("name", ["bash", "zsh"])
@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5), st.booleans())
def test_a_recognised_command_has_the_words_that_the_shell_gives_it(name, pieces, wrapped):
    script = "cat " + "".join(pieces)
    command = f"/bin/{name} -lc '" + script.replace("'", "'\"'\"'") + "'" if wrapped else script
    if (words := shell.simple_command(command)) is None:
        return
    shown = 'cat() { for word in cat "$@"; do printf "%s\\0" "$word"; done; }\n'
    printed = subprocess.check_output([program(name), "-c", shown + script], env={"x": "y"})
    assert printed.decode().split("\0")[:-1] == words


@pytest.mark.parametrize("word", ["=a", "''=a", '""=a', "''\"\"=a"])
def test_a_word_that_zsh_takes_for_a_programs_path_is_not_recognised(word):
    assert shell.simple_command(f"cat {word}") is None
