"""Natural sorting: numbers inside text compare by value, so `scan2` precedes `scan10`."""

import re
from decimal import Decimal

SortKey = list[str | Decimal]
_INTEGER = re.compile(r"([0-9]+)")
_SIGNED_DECIMAL = re.compile(r"((?:^-)?[0-9]+(?:\.[0-9]+)?)")


def make_natural_sort_key(text: str, *, parse_decimals: bool = False) -> SortKey:
    """Split `text` into alternating case-folded strings and numbers.

    With `parse_decimals`, `1.25` precedes `1.5`, and a leading `-` is a sign. That suits labels
    but not file names, where a dot separates counters, as in a DICOM UID.
    """
    parts = (_SIGNED_DECIMAL if parse_decimals else _INTEGER).split(text.casefold())
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]
