"""Counts of tokens, as vLLM lets them be written."""

import re

from servefit.fit.launch import AUTO

UNITS = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
COUNT = r"(\d{1,30}(?:\.\d{1,30})?)([kKmMgGtT])"


def count(text: str) -> int:
    """Parses a count, in which 32k is 32,000 and 32K is 32,768."""
    if not (match := re.fullmatch(COUNT, text.strip())):
        return int(text)
    number, unit = match.groups()
    return int(float(number) * UNITS[unit]) if unit.islower() else int(number) * UNITS[unit]


def count_or_auto(text: str) -> int:
    return AUTO if text.strip().lower() == "auto" else count(text)
