"""Field types that several formats share."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta

FORMAT = 2
Version = Annotated[int, Meta(ge=FORMAT, le=FORMAT)]
# For the records whose shape format 2 only adds to, and which are read as they were stored.
AnyVersion = Annotated[int, Meta(ge=1, le=FORMAT)]
Digest = Annotated[str, Meta(min_length=64, max_length=64)]
Text = Annotated[str, Meta(min_length=1)]
# What a person or a runtime states has a ceiling. A stored sum of such figures has none.
Count = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[int, Meta(ge=1, le=10**15)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Share = Annotated[float, Meta(ge=0, le=1)]
Total = Annotated[int, Meta(ge=0)]
Quantity = Annotated[float, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Time = Annotated[datetime, Meta(tz=True)]


def now() -> datetime:
    return datetime.now(UTC)
