"""Says which column of a plain table holds which field: by the user's mapping, else by documented names. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...config.prompts import NO_COLUMN, RecordField
from ..values import EMPTY, Json, RecordError, names, plain
from . import apis, openai

# Of several texts, the earliest name wins, as datasets need. Several lengths or times must agree.
QUESTIONS = names("question instruction query problem")
NAMES: dict[str, tuple[str, ...]] = {
    "messages": names("conversations conversation messages turns chat conversation_a"),
    "prompt": (
        "prompt",
        *QUESTIONS,
        *names("text input content prompts inputs text_input user_prompt user_message questions"),
    ),
    "before": names("context contexts passage passages document documents article story paragraph dialogue"),
    "after": names("input choices options"),
    "system": names("system system_prompt system_message"),
    "history": ("history",),
    "images": names("image images image_url"),
    "reply": names("completion answer output answers solution summary highlights target targets"),
    "request": names("body request request_body payload params"),
    "response": names("response response_body"),
    "usage": names("usage usageMetadata"),
    "groups": names("params parameters sampling_params model_parameters generation_config"),
    "max_tokens": openai.LIMITS,
    "prompt_tokens": names(
        "prompt_tokens input_tokens input_length input_len prompt_len prompt_length request_tokens "
        "context_tokens num_prefill_tokens prompt_tokens_count prompt_token_count input_token_count isl"
    ),
    "output_tokens": names(
        "output_tokens completion_tokens output_length output_len response_tokens generated_tokens "
        "num_decode_tokens output_tokens_count output_token_count candidates_token_count osl"
    ),
    "cached_tokens": names(
        "cached_tokens cached_input_tokens input_cached_tokens cached_prompt_tokens cache_read_tokens "
        "cache_read_input_tokens cached_content_token_count cache_hit_tokens prompt_cache_hit_tokens"
    ),
    "written_tokens": names("cache_creation_input_tokens cache_write_input_tokens"),
    "reasoning_tokens": names("reasoning_tokens thinking_tokens thoughts_token_count"),
    "total_tokens": names("total_tokens total_token_count"),
    "session": names("conversation_id thread_id chat_id session_id session"),
    "model": names("adapter lora model model_name"),
    "blocks": ("hashids",),
    "prefixes": ("prefixes",),
    "later": ("laterturns",),
    "date": ("date", "day"),
}
TEXT_FIELDS = ("messages", "prompt", "before", "after", "history")
ONE_OF = ("messages", "prompt", "system", "reply", "session", "model")  # the others are fallbacks
TIME = re.compile(
    "(?:timestamp|time|ts|arrival|arrivaltime|arrivedat|starttime|created|createdat|datetime)(s|ms|us|ns|utc)?"
)
COUNTS_OF_REQUESTS = names("requests num_requests num_model_requests request_count api_requests n_requests")
SENT_BY_THE_TEST = names("stream stream_options")
_SOURCES = ("messages", "prompt", "before", "request", "response", "usage", "prompt_tokens", "output_tokens")
SOURCES = frozenset(name for each in _SOURCES for name in NAMES[each]) | {"contents"}

_NUMBER = re.compile(r"\s*\d+([.,]\d+|[\s'\u2019]\d{3})*\s*")
_DATE = re.compile(
    r"\s*(\d{4}-\d\d-\d\d|\d\d?[-/.]\w{1,3}[-/.]\d{2,4}).*\d:\d\d.*|1[4-9]\d{8}(\d{3})*(\.\d+)?"
)
_NO_LENGTH = re.compile(
    "^(|.*ids?|idx|index|no|row|unnamed.*|.*(status|code|latency|duration|ms|seconds|cost|price|turn|port).*)$"
)
_HINTS = {
    "prompt_tokens": re.compile("^in|prompt|input|request|context|ctx"),
    "output_tokens": re.compile("out|resp|gen|compl|repl|answer|decod"),
}
_SIZE = re.compile("tok|len|size|count")

Keys = tuple[str, ...]


@dataclass
class TableColumns(dict[str, Keys]):
    """The keys of a table's records, as the file spells them, by the field that they hold."""

    settings: Keys = ()
    unused: Keys = ()
    errors: dict[str, str] = field(default_factory=dict)  # by a field that not every test needs
    named_time_unit: str | None = None
    usual_time_unit: str = "s"
    has_text: bool = False
    is_request: bool = False  # it has a token limit or a sampling setting, which a dataset lacks
    cache_is_apart: bool = False  # the prompt's length leaves out the cached tokens
    is_mapped: bool = False  # the user named the text's column, so no API's keys are looked for

    def __missing__(self, name: str) -> Keys:
        return ()

    @cached_property
    def has_lengths(self) -> bool:
        return any(keys for name, keys in self.items() if name.endswith("tokens") and name != "max_tokens")


def mapping_advice(name: str, candidates: Sequence[str]) -> str:
    choices = " or ".join(f"{name}={key}" for key in candidates[:6]) or f"{name}=COLUMN"
    return f"add {choices} to --columns, or to prompts.columns in a stack"


def find_columns(sample: Sequence[Json], mapping: Mapping[RecordField, str]) -> TableColumns:
    """Returns the columns of records that all have the same keys. Their values never choose a column."""
    present = tuple(sample[0])
    mapped = {name: _mapped_keys(name, column, present) for name, column in mapping.items()}
    taken = {key for keys in mapped.values() for key in keys}
    free = [key for key in present if key not in taken]
    keys = {
        name: tuple(key for wanted in known for key in free if plain(key) == wanted)
        for name, known in NAMES.items()
    }
    keys["time"] = tuple(key for key in free if TIME.fullmatch(plain(key)))
    if "prompt" not in map(plain, free) and any(plain(key) in QUESTIONS for key in free):
        keys["before"] += tuple(key for key in keys["prompt"] if plain(key) in ("text", "content"))
    columns = TableColumns(is_mapped=not mapped.keys().isdisjoint(("prompt", "messages")))
    if columns.is_mapped:
        keys |= dict.fromkeys((*TEXT_FIELDS, "request", "groups"), ())
    keys.update((name, own) for name, own in mapped.items())
    if "prompt" in mapped:
        keys["before"], keys["prompt"] = keys["prompt"][:-1], keys["prompt"][-1:]
    numeric = {key for key in free if _all_match(_NUMBER, sample, key)}
    # A number is no text, but it may follow a dataset's question or answer it.
    is_dataset = any(plain(key) in QUESTIONS and key not in numeric for key in keys["prompt"])
    for name in (
        "prompt",
        "messages",
        "request",
        *(() if is_dataset else ("before", "after", "reply", "response")),
    ):
        keys[name] = tuple(key for key in keys[name] if key not in numeric or plain(key).startswith("answer"))
    columns.update(keys)
    _settle(columns, free, mapped)
    _check(columns, sample, numeric, mapped)
    return columns


def _mapped_keys(name: str, column: str, present: Keys) -> Keys:
    """`context,question` names two columns, unless one has that very name."""
    by_name = {plain(key): key for key in present}
    if column in present or plain(column) in by_name:
        return (column if column in present else by_name[plain(column)],)
    if column.lower() == NO_COLUMN:
        return ()
    if name == "prompt" and all(plain(each) in by_name for each in column.split(",")):
        return tuple(by_name[plain(each)] for each in column.split(","))
    raise RecordError(f"found {', '.join(present)[:200] or 'nothing'}, but no {column!r} to hold the {name}")


def _all_match(pattern: re.Pattern[str], sample: Sequence[Json], key: str) -> bool:
    values = [value for record in sample if (value := record[key]) not in EMPTY]
    return bool(values) and all(
        not isinstance(value, dict | list) and pattern.fullmatch(str(value)[:80]) for value in values
    )


def _settle(columns: TableColumns, free: list[str], mapped: Mapping[RecordField, Keys]) -> None:
    keys, given = columns, set(map(plain, free))
    columns.has_text = any(map(keys.get, ("messages", "prompt", "before")))
    columns.is_request = bool(keys["max_tokens"]) or not given.isdisjoint(map(plain, openai.SETTINGS))
    is_sent = columns.is_request or "model" in free
    rare = () if is_sent else openai.SETTINGS_OF_REQUESTS
    if columns.has_text and "prompt" not in mapped:
        settings = {key: openai.SETTING_NAMES.get(plain(key)) for key in free}
        columns.settings = tuple(key for key, name in settings.items() if name and name not in rare)
    if not columns.has_text:
        keys |= dict.fromkeys(("after", "system", "history", "images"), ())
    if "time" in mapped or not any(plain(key) == "time" for key in keys["time"]):
        keys["time"], keys["date"] = keys["time"] or (() if "time" in mapped else keys["date"][:1]), ()
    unit = TIME.fullmatch(plain(keys["time"][0])) if keys["time"] else None
    columns.named_time_unit = unit[1] if unit and unit[1] != "utc" else None
    if not given.isdisjoint(("hashids", "inputlength")) and "chatid" not in given:
        columns.usual_time_unit = "ms"  # as Mooncake's are
    columns.cache_is_apart = "inputtokens" in map(plain, keys["prompt_tokens"]) and bool(
        keys["written_tokens"] or "cachereadinputtokens" in map(plain, keys["cached_tokens"])
    )
    used = {key for name, own in keys.items() for key in (own[:1] if name in ONE_OF else own)}
    used.update(columns.settings)
    columns.unused = tuple(key for key in free if key not in used and plain(key) not in SENT_BY_THE_TEST)


def _check(
    columns: TableColumns, sample: Sequence[Json], numeric: set[str], mapped: Mapping[RecordField, Keys]
) -> None:
    lengths = [key for key in columns.unused if key in numeric and not _NO_LENGTH.fullmatch(plain(key))]
    lengths = [key for key in lengths if not _all_match(_DATE, sample, key)]

    def likeliest(name: str) -> list[str]:
        return sorted(lengths, key=lambda key: not _HINTS[name].search(plain(key)))

    has_api = columns["usage"] or apis.api_of({plain(key): value for key, value in sample[0].items()})
    has_source = columns.has_text or columns["prompt_tokens"] or columns["request"] or columns["response"]
    if not has_source and (lengths or not has_api):
        columns.errors["prompt"] = no_prompt(sample[0], likeliest("prompt_tokens"))
    sums = [key for key in numeric if plain(key) in COUNTS_OF_REQUESTS]
    if sums and "prompt_tokens" not in mapped and any(str(each[sums[0]]) not in ("1", "") for each in sample):
        raise RecordError(f"by its column {sums[0]}, each row sums up many requests; export a row for each")
    if not (columns["output_tokens"] or columns["usage"] or "output_tokens" in mapped):
        found = likeliest("output_tokens")
        if columns.has_text or columns["request"] or columns["max_tokens"]:
            found = [key for key in found if _HINTS["output_tokens"].search(plain(key))]
            found = [
                key
                for key in found
                if _SIZE.search(plain(key)) or plain(key) in (*NAMES["reply"], "response")
            ]
        if found and not (columns["total_tokens"] and columns["prompt_tokens"]):
            advice = mapping_advice("output_tokens", [*found[:5], NO_COLUMN])
            columns.errors["output_tokens"] = f"no column is known to hold the output's length; {advice}"
    if "time" not in mapped:
        _check_time(columns, sample, numeric)


def _check_time(columns: TableColumns, sample: Sequence[Json], numeric: set[str]) -> None:
    named = columns["time"]
    dated = [key for key in columns.unused if _all_match(_DATE, sample, key)]
    is_relative = bool(named) and named[0] in numeric and not _all_match(_DATE, sample, named[0])
    if len(named) > 1 and any(len({str(each[key]) for key in named} - {"", "None"}) > 1 for each in sample):
        cause, candidates = f"{' and '.join(named)} may each hold the time", [*named, *dated]
    elif dated and (is_relative or not named):
        cause, candidates = f"{' or '.join([*named, *dated])} may hold the time", [*dated, *named]
    elif (
        is_relative and re.fullmatch("time(s|ms|us|ns)?", plain(named[0])) and _is_no_clock(sample, named[0])
    ):
        cause, candidates = f"{named[0]} goes up and down, as a latency does", [named[0], NO_COLUMN]
    else:
        return
    columns.errors["time"] = f"{cause}; {mapping_advice('time', candidates)}"


def _is_no_clock(sample: Sequence[Json], key: str) -> bool:
    times = [float(re.sub(r"[.,].*|\D", "", str(each[key]))) for each in sample if each[key] not in EMPTY]
    return min(times) > 0 and times not in (sorted(times), sorted(times, reverse=True))


def no_prompt(record: Mapping[str, Any], lengths: Sequence[str] = ()) -> str:
    if record and all(map(_NUMBER.fullmatch, record)):
        return "the file has no header; add a first line with names, such as prompt_tokens,output_tokens"
    texts = [key for key, value in record.items() if isinstance(value, str) and not _NUMBER.fullmatch(value)]
    texts.sort(key=lambda key: -len(record[key]))
    advice = mapping_advice("prompt_tokens", lengths) if lengths else mapping_advice("prompt", texts[:3])
    return f"found {', '.join(record)[:200] or 'nothing'}, but no prompt and no length of one; {advice}"
