import bz2
import gzip
import io
import json
import lzma
import sys
import tracemalloc
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from servefit.load.config.errors import RunFailed
from servefit.load.config.prompts import Prompts
from servefit.load.traffic import files, parquet, records
from servefit.load.traffic.scan import scan
from tests.load.traffic.logs import unmarked

FIRST, SECOND = "Explain café prices, briefly.", 'Say "hi"; be kind'
CSV = 'id,prompt,output_tokens\n1,"Explain café prices, briefly.",12\n2,"Say ""hi""; be kind",1000\n'
JSONL = "".join(json.dumps({"prompt": p, "max_tokens": n}) + "\n" for p, n in [(FIRST, 12), (SECOND, 1000)])


def zipped(**members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), stream := io.BytesIO())
    return stream.getvalue()


@pytest.fixture
def read(load):
    def sent(name, content, **options):
        prompts = load(content, name, prompts=options).sent
        return [(unmarked(prompt.text), prompt.output_tokens) for prompt in prompts]

    return sent


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", CSV),
        ("P.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("p.csv", CSV.replace("\n", "\r")),
        ("p.csv", f"Prompts\nExported today\n\n{CSV},,\n\n"),
        ("p.csv", f"```csv\n{CSV}```\n"),
        ("p.csv", CSV.replace("id,prompt,output_tokens", "ID, Prompt , Output Tokens")),
        ("p.csv", CSV.replace("\n2", "\nid,prompt,output_tokens\n2")),
        ("p.csv", CSV.replace("12", "1.2E+01").replace("1000", "1000.0")),
        ("p.csv", f'sep=;\nprompt;output_len\n{FIRST};12,0\n"Say ""hi""; be kind";1000\n'),
        ("p.tsv", f"question\tmax_tokens\n{FIRST}\t12\n{SECOND}\t1000"),
        ("p.jsonl", JSONL),
        ("p.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n").replace("12", '"12"')),
        ("p.json", json.dumps([json.loads(line) for line in JSONL.splitlines()], indent=2)),
        ("p.json", JSONL),
        ("p.jsonl", f"```jsonl\n{JSONL}```\n"),
        ("p.json", f"```json\n[{','.join(JSONL.splitlines())}]\n```"),
        ("p.json", f'{{"data": [{",".join(JSONL.splitlines())}]}}'),
        ("p.csv.gz", gzip.compress(CSV.encode())),
        ("p.CSV.BZ2", bz2.compress(CSV.encode())),
        ("p.jsonl.xz", lzma.compress(JSONL.encode())),
        ("p.jsonl.zst", files.zstd.compress(JSONL.encode())),
        ("p.csv.zip", zipped(p=CSV)),
        ("p.snappy.parquet", as_parquet([json.loads(line) for line in JSONL.splitlines()])),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_files_as_people_save_them(read, name, content):
    assert read(name, content) == [(FIRST, 12), (SECOND, 1000)]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("p.txt", f"\ufeff{FIRST}\r\n\r\n  {SECOND}  ", {}),
        ("p.csv", f"prompt\n{FIRST}\n{SECOND}\n", {}),
        ("p.csv", f'```\nprompt\n"{FIRST}"\n{SECOND}\n```', {}),
        ("p.csv", f"prompt|Frage\nx|{FIRST}\ny|{SECOND}\n", {"column": "frage"}),
        ("p.json", json.dumps([FIRST, SECOND]), {}),
        ("p.data", f"{FIRST}\n{SECOND}", {"format": "text"}),
    ],
)
def test_prompts_without_lengths(read, name, content, options):
    assert read(name, content, **options) == [(FIRST, 128), (SECOND, 128)]


def test_a_quoted_prompt_may_span_lines(read):
    assert read("p.csv", 'prompt\n"Mend this:\n```\nx\n```"\n') == [("Mend this:\n```\nx\n```", 128)]


@pytest.mark.parametrize(
    "record",
    [
        {
            "conversations": [
                {"from": "human", "value": "Q"},
                {"from": "gpt", "value": "A"},
            ]
        },
        {"conversations": [{"from": "\uff28uman", "value": "Q"}, {"from": "GPT", "value": "A"}]},
        {
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Q"}]},
                {"role": "assistant", "content": "A"},
            ]
        },
        {"instruction": "Q", "input": "", "output": "A"},
    ],
)
def test_one_exchange_is_a_prompt_and_its_reply(read, record):
    assert read("p.json", json.dumps([record])) == [("Q", 1)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.xlsx", "", "cannot tell the format from the file extension"),
        ("p.txt", FIRST.encode("cp1252"), "is not UTF-8 text"),
        ("p.txt", "hi".encode("utf-16"), "is not UTF-8 text"),
        ("p.csv", "prompt".encode("utf-16-le"), "line 1: it holds a NUL byte"),
        ("p.json", "[]".encode("utf-16-le"), "it holds a NUL byte"),
        ("p.csv", "id,frage\n1,x\n", "add prompt=frage to --columns"),
        ("p.txt", "3000\n800\n", "holds numbers"),
        ("p.csv", "3000,20\n800,9\n", "no header"),
        ("p.csv", "id,prompt\n1,a\n2,b, c\n", "line 3: it has more cells than the header"),
        ("p.csv", 'id,prompt\n1,"never closed\n', "line 2: this is not CSV"),
        ("p.csv", CSV.replace("1000", "1.000"), "line 3: the output length '1.000' is not"),
        ("p.csv", CSV.replace("1000", "1.25E+01"), "line 3: the output length"),
        ("p.csv", CSV.replace("12", "-2"), "line 2: the output length '-2' is not"),
        ("p.jsonl", JSONL + '{"prompt": "cut', "line 3: this is not JSON"),
        ("p.jsonl", JSONL + '{"prompt": 5}', "line 3: found prompt, but no prompt"),
        ("p.json", '[{"prompt": "a"},', "the list is never closed"),
        ("p.json", '[{"conversations": [{"value": "a"}]}]', "each turn needs"),
        ("p.csv", "id,messages\n1,[{'role': 'us\n", "line 2: the conversation"),
        ("p.csv", "Request tokens,Response tokens\n-4,1\n", "line 2: the prompt length '-4' is not"),
        ("p.jsonl", "version https://git-lfs.github.com/spec/v1\n", "only a pointer"),
        ("p.jsonl.gz", gzip.compress(JSONL.encode())[:-12], "cannot be unpacked"),
        ("p.csv", "prompt,Temperature\na,n/a\n", 'line 2: the temperature "n/a" is not a number'),
        ("p.jsonl.xz", JSONL, "cannot be unpacked"),
        ("p.jsonl.zst", JSONL, "cannot be unpacked"),
        ("p.csv.zip", zipped(a=CSV, b=CSV), "holds 2 files"),
        ("p.parquet", JSONL, "as Parquet, cannot be read"),
        ("p.json", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_an_error_is_named_with_its_place(read, name, content, message):
    with pytest.raises(RunFailed) as failure:
        read(name, content)
    assert name in failure.value.cause
    assert message in failure.value.cause


@pytest.mark.parametrize("name", ["p.txt", "p.csv", "p.json"])
def test_a_file_that_is_missing_empty_or_too_large(tmp_path, name):
    path, prompts = tmp_path / name, Prompts(file=name)
    with pytest.raises(RunFailed, match="No such file"):
        scan(prompts, path, None, True)
    with path.open("w") as file:
        assert not scan(prompts, path, None, True).table
        file.truncate(4 * 1024**3 + 1)
    with pytest.raises(RunFailed, match="larger than 4 GiB"):
        scan(prompts, path, None, True)


@pytest.mark.parametrize("block", [1, 7, 64])
def test_json_is_the_same_in_blocks_of_any_size(read, monkeypatch, block):
    monkeypatch.setattr(records, "BLOCK_LETTERS", block)
    assert read("p.json", json.dumps([{"text": FIRST}, SECOND], indent=1)) == [(FIRST, 128), (SECOND, 128)]


def test_a_large_list_is_never_held_whole(tmp_path):
    (path := tmp_path / "p.json").write_text(json.dumps([{"prompt": "x" * 10_000}] * 3000))
    tracemalloc.start()
    try:
        assert len(scan(Prompts(file="p.json"), path, None, True).table) == 3000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.txt.gz", gzip.compress(b"first\n" + b"a" * 50_000), "larger than"),
        ("p.txt.zip", zipped(p="first\n" + "a" * 50_000), "larger than"),
        ("p.txt", b"a\r" * 200, "more than the 100 lines"),
        ("p.parquet", as_parquet([{"prompt": "a" * 1000}] * 50), "once unpacked"),
        ("p.parquet", as_parquet([{"prompt": "a"}] * 200), "has more than 100"),
    ],
    ids=["gzip", "zip", "lines", "repeated values", "rows"],
)
def test_a_file_past_a_limit_is_refused_before_its_first_record(
    tmp_path, monkeypatch, name, content, message
):
    for module in files, parquet:
        monkeypatch.setattr(module, "MAX_PROMPT_FILE_BYTES", 20_000)
    monkeypatch.setattr(files, "MAX_LINES", 100)
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(RunFailed, match=message):
        scan(Prompts(file=name), path, None, True)


def test_parquet_names_its_extra_where_that_is_not_installed(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(RunFailed, match=r"servefit\[parquet\]"):
        read("p.parquet", b"")
