"""`claude-read-v1`: the file, less a byte-order mark, its CRs and perhaps its last newline."""

from harness.judge.rules.cat_v1 import WholeRead


class LinewiseRead(WholeRead):
    def forms(self, text: str) -> tuple[str, ...]:
        shown = text.removeprefix("\ufeff").replace("\r\n", "\n")
        return shown, shown.removesuffix("\n")


RULE = LinewiseRead
