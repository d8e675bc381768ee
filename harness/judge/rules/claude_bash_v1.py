"""`claude-bash-v1`: as `cat-v1`, less leading blank lines and trailing white space."""

import re

from harness.judge.rules.cat_v1 import WholeRead

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


class TrimmedRead(WholeRead):
    def forms(self, text: str) -> tuple[str, ...]:
        return (_LEADING_BLANK_LINES.sub("", text).rstrip(),)


RULE = TrimmedRead
