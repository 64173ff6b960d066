"""Kubernetes resource quantities, such as `500m` and `24Gi`."""

import re
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

GIB = 2**30
QUANTITY = re.compile(
    r"([0-9]{1,18}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?"
)
_FACTORS = (
    {"n": 1e-9, "u": 1e-6, "m": 1e-3}
    | {unit: 1000.0**power for power, unit in enumerate("kMGTPE", start=1)}
    | {f"{unit}i": 1024.0**power for power, unit in enumerate("KMGTPE", start=1)}
)
_TYPED_UNITS = ("", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti")
_TYPED = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?([a-zA-Z]*)")


def _parse_quantity(value: object) -> str:
    match = _TYPED.fullmatch(str(value).strip())
    # `m` and `M` differ by a factor of a billion, so their case counts. No other unit's does.
    spellings = {unit.lower(): unit for unit in _TYPED_UNITS}
    spellings |= {f"{unit.lower()}b": unit for unit in _TYPED_UNITS if unit not in ("", "m")}
    unit = match and (match[2] if match[2] in _TYPED_UNITS else spellings.get(match[2].lower()))
    if not match or unit is None or not float(match[1]):
        raise ValueError(f"{value!r} is not a quantity above zero; write one such as 4, 500m or 24Gi")
    return match[1] + unit


def _parse_size(value: object) -> str:
    quantity = _parse_quantity(value)
    if to_number(quantity) < 2**20:
        raise ValueError(f"{value!r} means less than a megabyte; give a unit, as in 512Mi or 24Gi")
    return quantity


def to_number(quantity: object) -> float:
    """Returns cores or bytes, and zero for what is no quantity."""
    if not (match := QUANTITY.fullmatch(str(quantity))):
        return 0.0
    return float(match[1]) * _FACTORS[match[2]] if match[2] in _FACTORS else float(match[0])


Quantity = Annotated[
    str, BeforeValidator(_parse_quantity), WithJsonSchema({"type": ["string", "number"], "title": "quantity"})
]
Size = Annotated[str, BeforeValidator(_parse_size), WithJsonSchema({"type": "string", "title": "size"})]
"""A quantity of bytes that cannot be mistaken for one of gigabytes."""
