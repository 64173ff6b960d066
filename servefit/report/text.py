"""Figures and other people's words, made fit to show."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

METRICS = {
    "ttft": "Time to first token",
    "first_answer": "Time to first answer token",
    "tpot": "Time per output token",
    "itl": "Gap between chunks",
    "latency": "Whole reply",
}


def plain(text: object) -> str:
    """One line, without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def usd(amount: float) -> str:
    """Below a dollar, cents are too coarse to tell two machines apart."""
    if 0 < amount < 0.1:
        return f"${amount:#.2g}" if amount >= 0.0001 else "under $0.0001"
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.3f}".removesuffix("0")


def usd_month(amount: float) -> str:
    return f"${amount:,.0f}" if amount >= 10 else usd(amount)


def rounded(value: float) -> str:
    """Returns at most three digits, since a prediction has no more that mean anything."""
    return f"{float(f'{value:.{2 if value < 10 else 3}g}'):,.10g}"


def dollars(amount: float) -> str:
    return f"${rounded(amount)}" if amount >= 100 else f"${amount:.2f}"


def rate_text(rate: float) -> str:
    shown = float(f"{rate:.4g}") if rate < 1000 else round(rate)
    return f"{shown:,.10g} {'request' if shown == 1 else 'requests'}/s"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    wordy: Sequence[str] = ()  # the columns that are not figures
    chosen: int | None = None  # the row to stress

    def lines(self) -> list[str]:
        rows = [[plain(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        signs = ["<" if heading in self.wordy else ">" for heading in self.headings]
        return ["  ".join(map("{:{}{}}".format, row, signs, widths)).rstrip() for row in rows]


def table_of(rows: Sequence[Mapping[str, str | None]], *wordy: str, chosen: int | None = None) -> Table:
    """Returns the table of rows that are keyed by heading, without the columns of which nothing is known."""
    headings = [heading for heading in (rows[0] if rows else ()) if any(row[heading] for row in rows)]
    cells = [[row[heading] or ("-" if heading else "") for heading in headings] for row in rows]
    return Table(headings, cells, wordy, chosen)
