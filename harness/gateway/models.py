"""The most output tokens that a model can give in one reply, as its maker states."""

import re

from harness.records.plan import BARE_CAP

# The first pattern that is found in a name decides. A later model of a family has at least the
# family's figure, and a provider refuses only a cap that is too high.
_MOST_OUTPUT = {
    r"gpt-5(?:\.\d)?-chat|gpt-4o(?!-2024-05)": 16_384,
    r"gpt-5-pro": 272_000,
    r"gpt-[5-9](?!\d)": 128_000,
    r"gpt-4\.1": 32_768,
    r"gpt-(?:3\.?5|4)": 4_096,
    r"(?:^|/)o(?:1$|1-pro|[34](?:$|-))": 100_000,
    r"claude-opus-4(?:$|[-.][01](?!\d)|[-@]\d{8})": 32_000,
    r"claude-\w+-4(?:$|[-.][05](?!\d)|[-@]\d{8})": 64_000,
    r"claude-[a-z]+-[4-9]": 128_000,
    r"gemini-4": 1_048_576,
    r"gemini-(?:2\.5|[3-9]|(?:pro|flash|flash-lite)-latest)(?!.*(?:image|tts))": 65_536,
}


def most_output(model: str | None) -> int | None:
    name = (model or "").lower()
    return next((most for family, most in _MOST_OUTPUT.items() if re.search(family, name)), None)


def added_cap(stated: int | None, model: str | None) -> int:
    """The cap that the gateway puts on a request that has none."""
    return stated or most_output(model) or BARE_CAP
