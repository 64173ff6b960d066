"""What the user asks to be sent: synthetic prompts of given lengths, or those of a file."""

from datetime import date
from pathlib import PurePath
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, WrapSerializer, model_validator

from .keys import KeyedText
from .section import Duration, Section

MAX_TOKENS = 2_000_000
MAX_PROMPT_FILE_BYTES = 4 * 1024**3
UNIQUE_WORDS = 6  # open every prompt, so that none is found in a prefix cache
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip")

Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
PromptFormat = Literal["text", "jsonl", "sharegpt", "csv", "parquet"]
RecordField = Literal[
    "time",
    "prompt_tokens",
    "output_tokens",
    "cached_tokens",
    "reasoning_tokens",
    "max_tokens",
    "session",
    "model",
    "prompt",
    "messages",
    "system",
    "reply",
    "request",
    "response",
]
NO_COLUMN = "none"
LOG_CACHE_VARIABLE = "SERVEFIT_LOG_CACHE"
LOGGED_MODELS: Literal["logged"] = "logged"


def extensions(name: str) -> tuple[str, str]:
    """Those of a prompt file's format and of its compression, as in `trace.csv.gz`. Either may be empty."""
    path = PurePath(name)
    is_compressed = path.suffix.lower() in COMPRESSIONS
    return (PurePath(path.stem).suffix, path.suffix) if is_compressed else (path.suffix, "")


class Length(Section):
    """A range of lengths in tokens. A plain number stands for exactly that length."""

    min: Tokens = 1
    """The shortest."""
    max: Tokens
    """The longest."""
    distribution: Literal["uniform", "normal", "lognormal"] = "uniform"
    """How lengths are spread between `min` and `max`."""
    mean: Annotated[float, Field(gt=0)] | None = None
    """Mean of a normal or lognormal distribution, before it is cut at `min` and `max`."""
    stddev: Annotated[float, Field(gt=0, le=MAX_TOKENS)] | None = None
    """Its standard deviation."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.min <= self.typical <= self.max:
            raise ValueError("min, mean and max must be in this order")
        if self.distribution == "uniform" and (self.mean or self.stddev):
            raise ValueError("mean and stddev need `distribution: normal` or `lognormal`")
        if self.distribution != "uniform" and not (self.mean and self.stddev):
            raise ValueError(f"a {self.distribution} distribution needs mean and stddev")
        return self

    @property
    def typical(self) -> int:
        return round(self.mean or (self.min + self.max) / 2)


def _read_length(value: object) -> object:
    if isinstance(value, dict | Length):
        return value
    if not str(value).strip().isdecimal() or not 1 <= int(str(value)) <= MAX_TOKENS:
        raise ValueError(
            f"give a whole number from 1 to {MAX_TOKENS:,}, or a range such as {{min: 8, max: 64}}"
        )
    return {"min": value, "max": value}


Lengths = Annotated[
    Length,
    BeforeValidator(_read_length, json_schema_input_type=Tokens | Length),
    WrapSerializer(lambda length, dump: length.max if length.min == length.max else dump(length)),
]


def _pairs(value: object, usual: object) -> object:
    """Reads `a=1,b=2`, or a list of such pairs, as a mapping. A name that stands alone gets `usual`."""
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return value
    pairs = [str(item).partition("=") for item in items]
    if len(found := {name.strip(): rest.strip() or usual for name, _, rest in pairs}) < len(pairs):
        raise ValueError("a name is given twice; give each once")
    return found


def _read_columns(value: object) -> object:
    if not isinstance(given := _pairs(value, ""), dict):
        return given
    known = {field.replace("_", ""): field for field in get_args(RecordField)}
    columns = {}
    for name, column in given.items():
        field = known.get("".join(filter(str.isalnum, str(name).lower())))
        if not (field and column):
            raise ValueError(
                f"{name!r} is not a field with its column, as in output_tokens=reply_len. The fields are "
                f"{', '.join(known.values())}"
            )
        columns[field] = column
    return columns


def _read_models(value: object) -> object:
    return value if value == LOGGED_MODELS else _pairs(value, 1)


Name = Annotated[str, Field(min_length=1, max_length=256)]
Columns = Annotated[
    dict[RecordField, Name], BeforeValidator(_read_columns, json_schema_input_type=dict[str, str])
]
Mix = Annotated[dict[Name, Annotated[float, Field(gt=0, le=1e9)]], Field(min_length=1, max_length=1000)]
Models = Annotated[
    Mix | Literal["logged"], BeforeValidator(_read_models, json_schema_input_type=Mix | list[str] | str)
]
Moment = Annotated[
    Name, BeforeValidator(lambda value: value.isoformat() if isinstance(value, date) else value)
]


class Prompts(Section):
    """Synthetic prompts, or those of a file."""

    prompt_tokens: Lengths | None = None
    """Length of synthetic prompts, before a chat template. Default: `maxPromptLen`, else 512 (embeddings: 128)."""
    output_tokens: Lengths | None = None
    """Tokens to ask for. Default: the length that the file gives, else `maxOutputLen`, else 128."""
    file: Annotated[str, Field(min_length=1)] | None = None
    """Logged requests, a dataset or a trace: a path, or a gs:// or az:// URL. It may be compressed."""
    format: PromptFormat | None = None
    """The file's format. Default: from the file extension: `.txt`, `.jsonl`, `.json`, `.csv` or `.parquet`."""
    column: str | None = None
    """The column or key that holds the prompt, or several with commas between them. Default: the usual names."""
    columns: Columns | None = None
    """The column that holds a field, as in {output_tokens: reply_len}, or `none`. Default: the usual names."""
    lengths_only: bool = False
    """Send made-up text of the logged lengths, even where the file has the text."""
    busiest: Annotated[Duration, Field(gt=0)] | None = None
    """Use only the stretch of this length that has the most requests, as in 10m."""
    start: Moment | None = None
    """Leave out earlier requests. It is a date and time, or a time after the file's first request, as in 9h."""
    end: Moment | None = None
    """Leave out the requests from then on. It is written like `start`."""
    models: Models | None = None
    """The models or adapters to ask for: names, names with weights, or `logged` for the file's own. Default:
    those of the file's that the server has, else a stack's model and adapters in equal shares."""
    time_unit: Literal["s", "ms", "us", "ns", "d"] | None = None
    """The unit of the file's times; `d` is for a spreadsheet's dates. Default: seconds, or Mooncake's `ms`."""
    shared_prefix_tokens: Annotated[int, Field(ge=0, le=MAX_TOKENS)] = 0
    """Tokens put before every prompt, the same for all, as a system prompt is. They hit the prefix cache."""
    ignore_eos: bool | None = None
    """Make the model write all the tokens asked for. Default: yes, where the server can be told to."""
    seed: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    """Makes prompts, lengths and arrival times repeatable, except for each prompt's first words. Default: random."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.file and self.prompt_tokens:
            raise ValueError(
                KeyedText(
                    "{promptTokens} is for synthetic prompts; limit those of a file with {maxPromptLen}"
                )
            )
        of_a_file = ("format", "column", "columns", "time_unit", "lengths_only", "busiest", "start", "end")
        given = [Prompts.model_fields[name].alias or name for name in of_a_file if getattr(self, name)]
        if self.models == LOGGED_MODELS:
            given.append("models")
        if given and not self.file:
            raise ValueError(
                KeyedText(f"only a prompt file takes {{{'}, {'.join(given)}}}; give {{prompts.file}} too")
            )
        if self.column and "prompt" in (self.columns or {}):
            raise ValueError(KeyedText("{column} and {columns} both name the prompt's column; give only one"))
        return self
