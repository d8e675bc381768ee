"""`cat-v1`: a file is read whole when a command returns exactly its text."""


class WholeRead:
    def forms(self, text: str) -> tuple[str, ...]:
        """The outputs that are the whole file, after only the losses that the tool causes."""
        return (text,)


RULE = WholeRead
