"""Reads a file's times, which may be numbers of any unit or dates in any spelling. Pure."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

from .values import RecordError, shown, to_number

EPOCH = datetime(1970, 1, 1)
EPOCH_IN_UTC = EPOCH.replace(tzinfo=UTC)
DAY_S = 86_400
PEAK_S = 300
SECONDS_IN = {"d": float(DAY_S), "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
UNIT_NAMES = {"s": "seconds", "ms": "milliseconds"}
UNIX_TIMES = (1.4e9, 2.6e9)  # from 2014 to 2052
SPREADSHEET_DAYS = (41_640, 55_520)  # the same years, in days since 1900
SPREADSHEET_EPOCH_S = -25_569 * DAY_S
ADVICE = "write it as 2026-01-05 09:00:00.1"

_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b[,T]?\s*")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d)?([.,]\d+)?\s*([ap]\.?m\.?)?", re.IGNORECASE)
_IS_DATE = re.compile(
    r"\d[-/:]\d|\d\.\d+\.\d|[a-z]{3}.*\d|\dT\d|^20\d\d[01]\d[0-3]\d[0-2]\d{5}$", re.IGNORECASE
)
_ROUNDED = re.compile(r"1[.,]\d{1,8}E\+(09|12|15|18)")
_SLOT_S = 10 * DAY_S  # what one written day takes until the order of day and month is known


def parse_date(text: str) -> datetime:
    """Returns the date and time that the text spells. Raises ValueError."""
    text = re.sub(r" ([+-]\d{4}) [A-Z]{3,5}( m=\S+)?$", r"\1", text).replace(" UTC", "Z")  # as Go writes it
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser  # most files have ISO dates

    text = re.sub(r"(?<=/\d{4}):| @", " ", text)  # as Apache and Kibana write them
    try:
        return parser.parse(
            text, default=EPOCH, tzinfos=lambda name, offset: offset or (0 if name else offset)
        )
    except OverflowError:
        raise ValueError(text) from None


def seconds_of(date: datetime) -> float:
    """Returns Unix time. A date without a zone counts as UTC."""
    return (date - (EPOCH_IN_UTC if date.tzinfo else EPOCH)).total_seconds()


def busiest(times: Sequence[float], seconds: float) -> tuple[int, int]:
    """Returns where the stretch of this length with the most of the ordered times starts, and how many it has."""
    start, most, size = 0, 1, len(times)
    for number, time in enumerate(times):
        while number + most < size and times[number + most] < time + seconds - 1e-6:
            start, most = number, most + 1
    return start, most


def peak(times: Sequence[float]) -> tuple[float, float]:
    """Returns when the busiest five minutes of the ordered times begin, and their requests per second."""
    start, count = busiest(times, PEAK_S)
    return times[start], count / min(PEAK_S, covered_s(times))


def covered_s(times: Sequence[float]) -> float:
    """Returns how long the requests took to arrive, with one gap after the last."""
    return (times[-1] - times[0]) * len(times) / (len(times) - 1)


class Clock:
    """Turns a file's times into seconds. The first time settles the unit of them all."""

    def __init__(self, unit: str | None) -> None:
        self._unit = unit
        self._read: Callable[[Any], float] | None = None
        self._days: dict[tuple[int, int, int], int] = {}  # as written, where day and month may be swapped
        self._is_day_first = False
        self._last_s = self._midnights = 0.0
        self.zone = UTC
        self.has_dates = False  # so the seconds are Unix time
        self.notes: list[str] = []

    @property
    def has_started(self) -> bool:
        return self._read is not None

    def seconds(self, values: Sequence[Any], named_unit: str | None, usual_unit: str) -> list[float]:
        read = self._read or self._reader_for(values[0], named_unit, usual_unit)
        times = list(map(read, values))
        self._read = read
        return times

    def finish(self, times: Sequence[float]) -> Sequence[float]:
        """Returns the times, corrected by what only the whole file tells."""
        if self._days:
            days = self._real_days()
            times = [days[round(time / _SLOT_S)] + math.remainder(time, _SLOT_S) for time in times]
        if not self.has_dates or any(time % 60 for time in times):
            return times
        sharing, seen = Counter(times), Counter[float]()
        if len(sharing) == len(times):
            return times
        if not any((time + self.zone.utcoffset(None).total_seconds()) % 3600 for time in sharing):
            raise RecordError(f"its times give only the day or the hour; {ADVICE}")
        self.notes.append("The file's times have no seconds, so each minute's requests were spread evenly.")
        spread = []
        for time in times:
            spread.append(time + 60 * seen[time] / sharing[time])
            seen[time] += 1
        return spread

    def _reader_for(self, value: Any, named_unit: str | None, usual_unit: str) -> Callable[[Any], float]:
        text = str(value).strip()
        if _TIME_OF_DAY.fullmatch(text):
            return self._time_of_day
        if _IS_DATE.search(text):
            self.has_dates = True
            return self._date
        if _ROUNDED.fullmatch(text):
            raise RecordError(
                f"a spreadsheet has rounded the time {text}; save that column with all its digits"
            )
        number = to_number(value, "time")
        unix = (unit for unit, size in SECONDS_IN.items() if UNIX_TIMES[0] < number * size < UNIX_TIMES[1])
        if not (unit := self._unit or next((each for each in unix if each != "d"), named_unit)):
            if SPREADSHEET_DAYS[0] < number < SPREADSHEET_DAYS[1] and number % 1:
                raise RecordError(
                    f"the time {text} may be a spreadsheet's date; set timeUnit to d if so, or to s"
                )
            unit = usual_unit
            self.notes.append(
                f"The file's times were read as {UNIT_NAMES[unit]}; timeUnit sets another unit."
            )
        size = SECONDS_IN[unit]
        start = SPREADSHEET_EPOCH_S if unit == "d" and number > SPREADSHEET_DAYS[0] else 0
        self.has_dates = UNIX_TIMES[0] < start + number * size < UNIX_TIMES[1]
        return lambda value: start + to_number(value, "time") * size

    def _time_of_day(self, value: Any) -> float:
        if not re.search(r":.*:|[ap]\.?m|^[^.,]*$", text := str(value), re.IGNORECASE):
            raise RecordError(f"the time {shown(value)} has lost its hour; {ADVICE}")
        time = seconds_of(self._parsed(text))
        if self._last_s and abs(time - self._last_s) > DAY_S / 2:  # the file has passed midnight
            self._midnights += math.copysign(DAY_S, self._last_s - time)
        self._last_s = time or 1e-9
        return time + self._midnights

    def _date(self, value: Any) -> float:
        if isinstance(value, datetime):
            date = value
        else:
            try:
                date = datetime.fromisoformat(value)
            except (ValueError, TypeError):
                return self._spelled(str(value).strip())
        if date.tzinfo and not self._read:
            self.zone = timezone(date.utcoffset() or timedelta())
        return seconds_of(date)

    def _spelled(self, text: str) -> float:
        if found := _DAY_AND_MONTH.match(text):
            self._is_day_first |= found[2] == "."
            year = int(found[4]) % 100 + 2000
            day = self._days.setdefault((int(found[1]), int(found[3]), year), len(self._days))
            return day * _SLOT_S + seconds_of(self._parsed(text[found.end() :] or "0:00"))
        if not _IS_DATE.search(text) or _TIME_OF_DAY.fullmatch(text):
            return self._date(self._unix(text))
        return self._date(self._parsed(text))

    def _unix(self, text: str) -> datetime:
        """A log may give some times as dates and others as Unix time."""
        number = float(text) if re.fullmatch(r"\d{10,19}(\.\d+)?", text) else 0
        for size in SECONDS_IN.values():
            if UNIX_TIMES[0] < number * size < UNIX_TIMES[1]:
                return EPOCH + timedelta(seconds=number * size)
        raise RecordError(f"the time {shown(text)} is not a date, as the first one is; {ADVICE}")

    def _parsed(self, text: str) -> datetime:
        try:
            return parse_date(text)
        except ValueError:
            raise RecordError(f"the time {shown(text)} is not a date; {ADVICE}") from None

    def _real_days(self) -> list[float]:
        def read(is_day_first: bool) -> list[float] | None:
            try:
                dates = (datetime(y, b, a) if is_day_first else datetime(y, a, b) for a, b, y in self._days)
                return list(map(seconds_of, dates))
            except ValueError:
                return None

        month_first, day_first = None if self._is_day_first else read(False), read(True)
        example = "{}/{}/{}".format(*next(iter(self._days)))
        if month_first and day_first and month_first != day_first:
            if len(self._days) > 1:
                raise RecordError(f"the date {example} may have its day or its month first; {ADVICE}")
            self.notes.append(f"The date {example} was read with its month first.")
        if not (days := month_first or day_first):
            raise RecordError(f"its dates, such as {example}, are no days of a calendar; {ADVICE}")
        return days
