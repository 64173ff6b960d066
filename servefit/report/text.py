"""Figures and other people's words, made fit to show."""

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


def rate_text(rate: float) -> str:
    shown = float(f"{rate:.4g}") if rate < 1000 else round(rate)
    return f"{shown:,.10g} {'request' if shown == 1 else 'requests'}/s"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
