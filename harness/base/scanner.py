"""Finding keys that no one has named, by the rules of detect-secrets and a few of our own.

RE2 runs the rules, all at once and in linear time, since an agent writes much of what is scanned.
"""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from harness.base.scrub import MARK, SECRET_NAME, is_placeholder, json_forms

# The other rules of detect-secrets go by a word or by entropy alone, and match most source code.
# Its rule for Discord makes the scan of base64 a hundred times slower.
_THEIR_RULES = (
    *("AWS Access Key", "Azure Storage Account access key", "Basic Auth Credentials"),
    *("GitHub Token", "GitLab Token", "JSON Web Token", "Mailchimp Access Key"),
    *("NPM tokens", "OpenAI Token", "Private Key", "PyPI Token", "SendGrid API Key", "Slack Token"),
    *("Square OAuth Secret", "Stripe Access Key", "Telegram Bot Token", "Twilio API Key"),
)
_SECRET_NAMES = r"(?:API_?KEY|(?:ACCESS|SECRET|PRIVATE)_KEY|TOKEN|SECRET|PASSWORD|PASSWD)"
_QUOTE = r"""(?:\\?["'])"""
_IS_SET_TO = f"{_QUOTE}? *[=:] *"
# It has none for most providers of models, nor for a variable that is set to a random value.
_OWN_RULES = {
    "Model Provider's Key": r"sk-(?:proj|svcacct|admin|ant|or)-[\w-]{20,}",
    "API Key": r"(?:sk-|gsk_|xai-|pplx-)[\w-]{20,}|AIza[\w-]{35}",
    "Access Token": r"(?:github_pat_\w{30,}|(?:hf|npm)_[A-Za-z0-9]{30,})",
    "Secret Variable": rf"{_SECRET_NAMES}{_IS_SET_TO}{_QUOTE}?([\w+/=-]{{16,}})",
    "Secret Setting": rf"(?i)(?:api_?key|client_?secret){_IS_SET_TO}{_QUOTE}([\w+/=-]{{20,}})",
}
_LOOKAROUND = re.compile(r"\(\?<?[=!][^()]*\)")
_KEY_MATERIAL = re.compile(rb"(?:[A-Za-z0-9+/]{40,}\s*){1,4}")
_ESCAPED_BREAK = re.compile(rb"\\+[rn]")
# A letter or a digit, unless it ends an escape such as \n.
_IN_A_WORD = re.compile(rb"(?<!\\)[A-Za-z0-9]\Z")
_TEMPLATE = re.compile(rb"[{}<>%$*]")
# Keys are shorter than this, so one that lies across two pieces is whole in their overlap.
_OVERLAP = 1024
_LEAST_CHARACTERS = 8
_LONGER_THAN_A_WORD = 15
_ZLIB_HEADER = re.compile(rb"\x78[\x01\x5e\x9c\xda]")
# It inflates to a thousand times as much at most.
_DEFLATED_PIECE = 4096

_ENV_FILE = re.compile(
    r"(?:.*/)?(?:\.env(?:rc|\.(?!example|sample|template|dist)[^/]+)?|[^/]+\.env)"
)
_SETTING = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=\s*["']?([^\s"'#]+)""", re.MULTILINE)


class Hit(NamedTuple):
    rule: str
    value: bytes


def is_env_file(path: str) -> bool:
    """Whether the name is that of a file of variables, such as `.env.local`, and of no example."""
    return bool(_ENV_FILE.fullmatch(path))


def inflated(git_objects: bytes) -> Iterator[bytes]:
    """The content of one of git's objects, or of each in a pack. An agent's commit leaves those."""
    view, end = memoryview(git_objects), 0
    for start in (found.start() for found in _ZLIB_HEADER.finditer(git_objects)):
        if start < end:
            continue
        stream, place = zlib.decompressobj(), start
        with suppress(zlib.error):
            while not stream.eof and place < len(view):
                yield stream.decompress(view[place : place + _DEFLATED_PIECE])
                place += _DEFLATED_PIECE
            end = min(place, len(view)) - len(stream.unused_data)


class Scanner:
    def __init__(self) -> None:
        # The secrets that files of variables have set, by each form that they may take.
        self._known: dict[bytes, bytes] = {}

    def learn(self, env_file: bytes) -> bool:
        """From now on, find this file's secrets in others too. False if none of them is new."""
        before = len(self._known)
        for value in _secrets_set_in(env_file):
            if _if_random(value) or len(value) >= _LONGER_THAN_A_WORD:
                once = json_forms(value.decode())
                self._known |= {form.encode(): value for text in once for form in json_forms(text)}
        return len(self._known) > before

    def hits(self, chunks: Iterable[bytes], *, sets_variables: bool = False) -> set[Hit]:
        """In a file that `sets_variables`, any password counts, even if it is a plain word."""
        found: set[Hit] = set()
        before = b""
        for chunk in chunks:
            data = before + chunk
            found.update(_hits_in(data))
            values = [value for form, value in self._known.items() if form in data]
            if sets_variables:
                values += _secrets_set_in(data)
            found.update(Hit("Secret Variable", value) for value in values)
            before = data[-_OVERLAP:]
        return found


def _secrets_set_in(env_file: bytes) -> Iterator[bytes]:
    for name, text in _SETTING.findall(env_file.decode(errors="replace")):
        value = text.encode()
        if text.startswith(("$", "<", "[", "/", ".")) or is_placeholder(text):
            continue
        # Many a name that ends in _KEY is that of a column or a cache.
        if re.search(f"(?i){_SECRET_NAMES}$", name) or (
            SECRET_NAME.fullmatch(name) and _if_random(value)
        ):
            yield value


@cache
def _rules() -> tuple[Any, list[tuple[str, Any]]]:
    """The set that says which rules match, and each rule's name and pattern."""
    import re2
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    plugins: Any = get_mapping_from_secret_type_to_class()
    theirs = [(name, _for_re2(one)) for name in _THEIR_RULES for one in plugins[name].denylist]
    options = re2.Options()
    options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, 64 << 20
    together, each = re2.Set.SearchSet(options), []
    for name, pattern in (*theirs, *_OWN_RULES.items()):
        together.Add(pattern.encode())
        each.append((name, re2.compile(pattern.encode(), options)))
    together.Compile()
    return together, each


def _for_re2(pattern: re.Pattern[str]) -> str:
    """RE2 cannot look around a match, nor count past 1,000."""
    plain = _LOOKAROUND.sub("", pattern.pattern).replace(",1024}", ",}")
    return f"(?i){plain}" if pattern.flags & re.IGNORECASE else plain


def _hits_in(data: bytes) -> Iterator[Hit]:
    together, each = _rules()
    for number in together.Match(data) or ():
        name, pattern = each[number]
        for found in pattern.finditer(data):
            if value := _VALUE_BY_RULE.get(name, _varied)(found, data):
                yield Hit(name, value)


def _varied(found: Any, data: bytes) -> bytes | None:
    """The match, unless it is too regular to be a key, as an example is."""
    value: bytes = found[0]
    return value if len(set(value)) > _LEAST_CHARACTERS else None


def _whole_word(found: Any, data: bytes) -> bytes | None:
    """For a rule whose start is so short that it also turns up inside words and encoded data."""
    start = found.start()
    return None if _IN_A_WORD.search(data[max(start - 2, 0) : start]) else _varied(found, data)


def _if_random(value: bytes | None) -> bytes | None:
    """Names and sentences have no digits."""
    if value is None or len(set(value)) <= _LEAST_CHARACTERS or is_placeholder(value.decode()):
        return None
    return value if re.search(rb"\d", value) and re.search(rb"[A-Za-z]", value) else None


def _providers_key(found: Any, data: bytes) -> bytes | None:
    """Even joined to a word it is a key, unless it is all words, as in flask-admin-list-view."""
    longest = max(re.split(rb"[-_]", found[0]), key=len)
    return found[0] if len(longest) >= _LONGER_THAN_A_WORD and _if_random(longest) else None


def _amazons_key(found: Any, data: bytes) -> bytes | None:
    return (_varied if found[0].startswith(b"AKIA") else _whole_word)(found, data)


def _set_value(found: Any, data: bytes) -> bytes | None:
    is_a_call = data[found.end() : found.end() + 1] == b"("
    return None if is_a_call else _if_random(found[1])


def _password(found: Any, data: bytes) -> bytes | None:
    value: bytes = found[1]
    is_made_up = _TEMPLATE.search(value) or is_placeholder(value.decode(errors="replace"))
    return None if is_made_up or len(value) < _LEAST_CHARACTERS else value


def _private_key(found: Any, data: bytes) -> bytes | None:
    """The key's first lines. Code may name the heading alone, and a scrubbed key is none."""
    after = _ESCAPED_BREAK.sub(b"\n", data[found.end() : found.end() + _OVERLAP // 2])
    material = None if MARK in after else _KEY_MATERIAL.search(after)
    return b"".join(material[0].split()) if material else None


def _web_token(found: Any, data: bytes) -> bytes | None:
    """Both its header and its claims are JSON objects."""
    return _varied(found, data) if found[0].count(b".eyJ") else None


_VALUE_BY_RULE: dict[str, Callable[[Any, bytes], bytes | None]] = {
    **dict.fromkeys(("Telegram Bot Token", "Twilio API Key"), _whole_word),
    "API Key": lambda found, data: _if_random(_whole_word(found, data)),
    "AWS Access Key": _amazons_key,
    "Model Provider's Key": _providers_key,
    "Basic Auth Credentials": _password,
    "JSON Web Token": _web_token,
    "Private Key": _private_key,
    "Secret Setting": _set_value,
    "Secret Variable": _set_value,
}
