"""Holding OpenRouter to the one provider that a plan names."""

import re

from harness.gateway.dialects.base import Dialect, Reply

# It then names the provider in a reply of any API.
ASK_FOR_THE_NAME = {"X-OpenRouter-Metadata": "enabled"}
# Where its name for a provider in a reply is not the slug with other spacing.
_NAMES = {
    "googlevertex": "google",
    "mancer": "mancer2",
    "sakana": "sakanaai",
    "claudeonaws": "claudeplatformonaws",
}


def pinned_to(route: str) -> dict[str, object]:
    return {"order": [route], "only": [route], "allow_fallbacks": False}


def served_by_another(route: str, dialect: Dialect, reply: Reply) -> str | None:
    """Who answered in place of the pinned provider, if the reply shows or should show that."""
    if not reply.routes:
        return "a provider that was not named" if dialect.names_route else None
    return None if set(map(_plain, reply.routes)) == {_plain(route)} else ", ".join(reply.routes)


def _plain(route: str) -> str:
    name = re.sub(r"[\W_]", "", route.partition("/")[0].lower())
    return _NAMES.get(name, name)
