"""Splits a Parquet file into records. Pure."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..config.prompts import MAX_PROMPT_FILE_BYTES
from .records import Records
from .values import RecordError

BATCH_BYTES = 256 * 1024**2
BATCH_ROWS = 1024
TOO_LARGE = f"it holds more than {MAX_PROMPT_FILE_BYTES // 1024**3} GiB once unpacked; use a part of it"


def read_parquet(path: Path, most_rows: int, show: Callable[[float], None]) -> Records:
    try:
        import pyarrow as pa  # type: ignore[import-untyped]
        import pyarrow.parquet as pq  # type: ignore[import-untyped]
    except ImportError:
        raise RecordError("as Parquet, needs pyarrow; run `pip install 'servefit[parquet]'`") from None
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            if file.metadata.num_rows > most_rows:
                raise RecordError(
                    f"with {file.metadata.num_rows:,} rows, has more than {most_rows:,}; use a part of it"
                )
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            if sum(group.total_byte_size for group in groups) > MAX_PROMPT_FILE_BYTES:
                raise RecordError(f"by its metadata: {TOO_LARGE}")
            # A text is stored once however often it repeats, so each row may be as large as its whole group.
            rows = min(max(BATCH_BYTES // max([1, *map(_text_bytes, groups)]), 1), BATCH_ROWS)
            number = size = 0
            for batch in file.iter_batches(rows, use_threads=False):
                number += batch.num_rows
                if (size := size + batch.nbytes) > MAX_PROMPT_FILE_BYTES:
                    raise RecordError(f"row {number}: {TOO_LARGE}")
            schema = pa.schema(  # Python's dates have no nanoseconds
                field.with_type(pa.timestamp("us")) if pa.types.is_timestamp(field.type) else field
                for field in file.schema_arrow
            )
            nested = [field.name for field in schema if pa.types.is_nested(field.type)]
            batches = (batch.cast(schema, safe=False) for batch in file.iter_batches(rows, use_threads=False))
            for number, record in enumerate((each for batch in batches for each in batch.to_pylist()), 1):
                for name in nested:
                    record[name] = _without_nulls(record[name])
                if number % BATCH_ROWS == 0:
                    show(number / file.metadata.num_rows)
                yield number, record
    except pa.ArrowException as error:
        raise RecordError(f"as Parquet, cannot be read ({str(error)[:200].rstrip('. ')})") from None


def _text_bytes(group: Any) -> int:
    columns = map(group.column, range(group.num_columns))
    return sum(each.total_uncompressed_size for each in columns if each.physical_type.endswith("BYTE_ARRAY"))


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object of a column the keys of all the others."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    is_flat = not isinstance(value, list) or not value or isinstance(value[0], int | str)
    return value if is_flat else [_without_nulls(item) for item in value]
