"""Which files are tests, and whether a change to one only adds tests.

`files-v2` rests on this, so its meaning is fixed. It goes by indentation and a few words, since a
parser would know one language, in one version.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.base.digests import sha256_json

_TEST = re.compile(
    r"(?:^|/)(?:[tT]ests?|spec|__tests__|__snapshots__|__mocks__|testdata|[\w.]+\.Tests)/"
    r"|^(?:testing|specs|e2e|t)/"
    r"|(?:^|/)(?:test[_-][^/]+|tests?\.(?:py|[cm]?[jt]s|rs|rb|sh)|conftest\.py"
    r"|[^/]+(?:[_.-](?:test|spec|test-d)|Tests?)\.\w+)$"
)
_CODE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|scala|groovy|rb|php|cs|swift|c|cc|cpp|exs|sh|bats|snap)$"
)
_BLOCK_COMMENT = re.compile(r"^[ \t]*+/\*.*?(?:\*/|\Z)", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"#(?:\s|#|$)|//(?!go:| \+build)")
_DECORATOR = re.compile(r"@|#\[")
_CLOSER = re.compile(r"[)\]}]|end$")
_IMPORT = re.compile(
    r"(?:import\b|from \S+ import\b|use |using |#include|(?:const|let|var) .*\brequire\()[^;]*$"
)
_FROM_IMPORTS = (
    re.compile(r"from (?P<source>\S+) import (?P<names>.*)"),
    re.compile(r"\w+ (?P<names>.*)(?:from |= require\()(?P<source>[\"'][^\"']*)"),
)
_LONG_TEXT = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|`[^`]*+`', re.DOTALL)
_ROW = re.compile(r"""[-{(\["'\d]""")
_DEFINITION = re.compile(
    r"(?:(?:pub|public|private|protected|static|async|export) )*"
    r"(?:def|class|func|fn|function|type|void|mod|fun) +(\([^)]*\) *)?(?P<name>\w+)"
)
_NEW_TEST = re.compile(r"(?:await )?(?:it|test|describe|suite|context|t\.Run|t\.test)[ (.]")
_ASSIGNMENT = re.compile(r"(?:(?:const|let|var) +)?([\w, ]++)[\w.\[\]\"']*+ *+(?::[^=]*+)?=(?!=)")
# A runner calls or reads these by itself.
_HOOK = re.compile(
    r"(?i:(?:async_?)?(?:set_?up|tear_?down))(?:$|_|Class|Module)|(?:TestMain|init|load_tests|run)$"
    r"|pytest|__\w+__$|assert[A-Z]|fail$"
)
_STEERS = re.compile(r"autouse|\.only\b|^f(?:it|describe)\b|^@(?:Before|After)")
_WEAKENS = re.compile(
    r"^(?:raise|throw|del|try|except|catch)\b|^//|\b(?:return|continue|break|goto)\b"
    r"|(?i:\bskip|orskip|\b(?:xfail|mock|patch|monkeypatch|spyOn|stub|_?exit)\b)"
    r"|setattr|sys\.modules|\b(?:recover|(?:before|after)(?:Each|All)?)\("
    r"|\.(?:clear|pop|remove|splice|shift)\("
)
_DEEPEST = 50


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def only_adds_tests(path: str, before: bytes, after: bytes) -> bool:
    """Whether a change only adds tests. False in any doubt, as for a file of expected output."""
    if not _CODE.search(path):
        return False
    (old_imports, old), (new_imports, new) = _parsed(before), _parsed(after)
    imported, sources = _words(old_imports), dict(_sources(old_imports))
    is_rebound = any(sources.get(name, source) != source for name, source in _sources(new_imports))
    return imported <= _words(new_imports) and not is_rebound and _keeps(old, new, imported)


class _Block(NamedTuple):
    """A line with all that is indented under it. Its decorators and closing bracket are inside."""

    line: str
    inside: list["_Block"]

    def lines(self) -> Iterator[str]:
        yield self.line
        for block in self.inside:
            yield from block.lines()


def _parsed(data: bytes) -> tuple[list[_Block], list[_Block]]:
    """The imports, and the other blocks."""
    source = _BLOCK_COMMENT.sub("", data.decode("utf-8-sig", errors="replace"))
    # The lines of a long text have no indentation of their own, so it is made one word.
    source = _LONG_TEXT.sub(lambda text: f'"{sha256_json(text[0].splitlines())}"', source)
    top = _Block("", [])
    path = [(-1, top)]
    for line in source.splitlines():
        text = line.strip().rstrip(",;")
        if not text or _COMMENT.match(text):
            continue
        indent, block = len(line) - len(line.lstrip()), _Block(text, [])
        is_closer = bool(_CLOSER.match(text))
        # A closing bracket belongs inside the block that has its own indentation.
        depth = indent + 1 if is_closer else indent
        while path[-1][0] >= depth or len(path) > _DEEPEST:
            path.pop()
        siblings = path[-1][1].inside
        if not (is_closer or _DECORATOR.match(text)):
            while siblings and _DECORATOR.match(siblings[-1].line):
                block.inside.insert(0, siblings.pop())
        siblings.append(block)
        if not is_closer:
            path.append((indent, block))
    imports = [block for block in top.inside if _IMPORT.match(block.line)]
    return imports, [block for block in top.inside if not _IMPORT.match(block.line)]


def _words(blocks: Sequence[_Block]) -> set[str]:
    return {word for block in blocks for line in block.lines() for word in re.findall(r"\w+", line)}


def _sources(imports: Sequence[_Block]) -> Iterator[tuple[str, str]]:
    """Each name that is imported from somewhere, with that place."""
    for statement in (" ".join(block.lines()) for block in imports):
        if found := next(filter(None, (form.match(statement) for form in _FROM_IMPORTS)), None):
            names = set(re.findall(r"\w+", found["names"])) - {"as", "type"}
            yield from ((name, found["source"]) for name in names)


def _keeps(old: Sequence[_Block], new: Sequence[_Block], imported: set[str] | None = None) -> bool:
    """Whether every old block is there, in order, and none of the others could affect one.

    `imported` is given for the top of a file, where every old block sees what a new one sets.
    """
    last_use = dict.fromkeys(imported or (), len(old))
    for place, block in enumerate(old):
        last_use |= dict.fromkeys(_words([block]), place if imported is None else len(old))
    kept = 0
    for block in new:
        if kept < len(old) and _is_the_same(old[kept], block):
            kept += 1
        elif imported is None and _ROW.match(block.line):
            continue  # a new row in a table of cases
        elif not _is_harmless(block, last_use, kept):
            return False
    return kept == len(old)


def _is_the_same(old: _Block, new: _Block) -> bool:
    return old == new or (old.line == new.line and _keeps(old.inside, new.inside))


def _is_harmless(block: _Block, last_use: dict[str, int], place: int) -> bool:
    """Whether a new block, which stands before the old one at `place`, can affect no old one.

    `last_use` has the place of the last old block that uses each word.
    """
    decorators = [inner for inner in block.inside if _DECORATOR.match(inner.line)]
    heads = [block.line, *(line for decorator in decorators for line in decorator.lines())]
    if _DECORATOR.match(block.line) or any(map(_STEERS.search, heads)):
        return False
    if defined := _DEFINITION.match(block.line):
        is_a_method_of_a_type = bool(defined[1])
        is_taken = defined["name"] in last_use and not is_a_method_of_a_type
        return not (is_taken or _HOOK.match(defined["name"]))
    if _NEW_TEST.match(block.line):
        return True
    assigned = _ASSIGNMENT.match(block.line)
    names = set(re.findall(r"\w+", assigned[1])) - {"_"} if assigned else set()
    if any(last_use.get(name, -1) >= place or _HOOK.match(name) for name in names):
        return False
    return not any(_WEAKENS.search(re.sub(r'"[^"]+"', "", line)) for line in block.lines())
