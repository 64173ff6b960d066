"""A plain table is read by documented names or by the user's mapping, and never by a guess."""

from datetime import datetime, timedelta

import pytest

from servefit.load.config.errors import RunFailed

LENGTHS = [(300, 90), (200, 110)]


def table(header, *rows):
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (table("prompt_tokens,response_length", "300,90", "200,110"), "output_tokens=response_length"),
        (table("prompt_tokens,max_tokens,reply_len", "300,999,90", "200,999,110"), "output_tokens=reply_len"),
        (table("input,output_tokens", "300,90", "200,110"), "prompt_tokens=input"),
        (table("id,in,output_tokens", "1,300,90", "2,200,110"), "prompt_tokens=in"),
        (table("prompt_tokens,input_tokens,osl", "300,5,90", "200,5,110"), "prompt_tokens=prompt_tokens"),
        (
            table("isl,output_tokens,generated_tokens", "300,1,90", "200,1,110"),
            "output_tokens=generated_tokens",
        ),
    ],
)
def test_a_length_that_is_not_plain_stops_the_run_with_the_mapping_to_add(load, text, columns):
    with pytest.raises(RunFailed, match=columns):
        load(text, "t.csv")
    assert load(text, "t.csv", prompts={"columns": columns}).lengths == LENGTHS


def test_a_column_that_the_test_does_not_need_is_only_named(load):
    text = table("prompt_tokens,response_length,team", "300,90,a")
    for prompts, output in ({"outputTokens": 7}, 7), ({"columns": "output_tokens=none"}, 128):
        loaded = load(text, "t.csv", prompts=prompts)
        assert loaded.lengths == [(300, output)]
        assert loaded.report.notes[0] == "These columns were not used: response_length, team."
        assert len(loaded.report.notes) == (2 if output == 128 else 1)


def test_any_field_can_be_mapped_even_inside_an_object(load):
    columns = {
        "promptTokens": "n.in",
        "outputTokens": "n.out",
        "time": "when",
        "session": "who",
        "model": "to",
    }
    records = [{"n": {"in": i, "out": o}, "when": o, "who": "ann", "to": "sql"} for i, o in LENGTHS]
    loaded = load(records, prompts={"columns": columns, "models": "logged"}, replay=True)
    assert (loaded.lengths, loaded.times) == (LENGTHS, [0, 20])
    assert {(prompt.session, prompt.model) for prompt in loaded.sent} == {("ann", "sql")}
    sparse = [{"n": {"in": 300, "out": 90}}, records[1]]
    assert [each.session for each in load(sparse, prompts={"columns": columns}).sent] == ["", "ann"]
    with pytest.raises(RunFailed, match="no 'absent'"):
        load(records, prompts={"columns": columns | {"time": "absent"}})


@pytest.mark.parametrize(
    "text",
    [
        table(
            "input_tokens,cache_read_input_tokens,cache_creation_input_tokens,output_tokens",
            "50,200,50,90",
            "200,0,0,110",
        ),
        table("input_tokens,cached_tokens,output_tokens", "20,280,90", "150,50,110"),
        table("prompt_tokens,cached_tokens,output_tokens", "300,280,90", "200,50,110"),
        table("prompt_tokens,output_tokens,reasoning_tokens", "300,10,80", "200,100,10"),
        table("prompt_tokens,output_tokens,reasoning_tokens,total_tokens", "300,80,10,390", "200,110,10,310"),
        table("prompt_tokens,total_tokens", "300,390", "200,310"),
        table("usage.prompt_tokens,usage.completion_tokens", "300,90", "200,110"),
    ],
)
def test_reasoning_counts_as_output_and_cached_tokens_as_input(load, text):
    assert load(text, "t.csv").lengths == LENGTHS


@pytest.mark.parametrize("summary", ["Total,500,200", "AVERAGE:,250,100", "Grand Total,500,200", ",500,200"])
@pytest.mark.parametrize("label", ["timestamp", "id"])
@pytest.mark.parametrize("times", [1, 100])
def test_a_summary_row_is_no_request(load, summary, label, times):
    rows = [f"{at},{i},{o}" for at, (i, o) in enumerate(LENGTHS * times)]
    summary = summary.replace("500,200", f"{500 * times},{200 * times}")
    loaded = load(
        table(f"{label},prompt_tokens,output_tokens", *rows, "", summary), "t.csv", replay=label != "id"
    )
    assert (loaded.lengths, loaded.report.filtered) == (LENGTHS * times, {"summary rows": 1})


def test_an_export_of_daily_sums_stops_the_run(load):
    with pytest.raises(RunFailed, match="num_model_requests"):
        load(table("start_time,num_model_requests,input_tokens,output_tokens", "0,40,90000,8000"), "t.csv")


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (
            "time_ms,timestamp",
            ["850,2026-01-05 09:00:00", "400,2026-01-05 09:00:02", "900,2026-01-05 09:00:04"],
        ),
        ("time,timestamp", ["1,10", "2,12", "3,14"]),
        ("time_ms,logged", ["1,2026-01-05 09:00:00", "2,2026-01-05 09:00:02", "3,2026-01-05 09:00:04"]),
        ("id,logged", ["1,1772442000", "2,1772442002", "3,1772442004"]),
    ],
)
def test_a_clock_that_is_not_plain_stops_a_replay(load, header, rows):
    text, mapping = (
        table(f"{header},isl,osl", *(f"{row},9,1" for row in rows)),
        f"time={header.split(',')[1]}",
    )
    assert load(text, "t.csv").report.used == 3
    with pytest.raises(RunFailed, match=mapping):
        load(text, "t.csv", replay=True)
    assert load(text, "t.csv", replay=True, prompts={"columns": mapping}).times == [0, 2, 4]


def test_a_latency_alone_is_no_clock(load):
    with pytest.raises(RunFailed, match="time=time_ms"):
        load(table("time_ms,isl,osl", "850,9,1", "1200,9,1", "900,9,1"), "t.csv", replay=True)


MOMENTS = [datetime(2026, 1, 12, 23, 59, 58) + timedelta(seconds=each) for each in (0, 1, 5)]


def replayed(load, times, header="timestamp", **prompts):
    rows = (f"{time};9;1" for time in times)
    return load(table(f"{header};isl;osl", *rows), "t.csv", replay=True, prompts=prompts).times


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%dT%H:%M:%S+02:00", "%Y/%m/%d %H:%M:%S UTC", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%H:%M:%S"),
        *("%d.%m.%Y %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%b %d, %Y @ %H:%M:%S.000"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%d/%b/%Y:%H:%M:%S +0000", "%d-%b-%Y %H:%M:%S", "%F %T.5 +0100 CET"),
    ],
)
def test_dates_in_any_spelling_and_order(load, spelling):
    times = [moment.strftime(spelling) for moment in MOMENTS]
    assert replayed(load, times) == replayed(load, times[::-1]) == [0, 1, 5]


def test_a_date_and_a_time_in_two_columns(load):
    assert replayed(load, [f"{moment:%F;%T}" for moment in MOMENTS], "Date;Time") == [0, 1, 5]


def test_times_without_seconds_are_spread_over_their_minute(load):
    assert replayed(load, ["1/13/2026 9:00"] * 3 + ["1/13/2026 9:01"]) == [0, 20, 40, 60]


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["01/02/2026 09:00:01", "02/02/2026 09:00:02"], "day or its month"),
        (["2026-01-05", "2026-01-05"], "only the day"),
        (["1.77244E+09", "1.77244E+09"], "rounded"),
        (["46027.375", "46027.376"], "timeUnit"),
        (["59:58.1", "00:01.5"], "lost its hour"),
        (["2026-01-05 09:00:00", "soon"], "line 3"),
    ],
)
def test_times_that_could_be_misread_stop_a_replay(load, times, cause):
    with pytest.raises(RunFailed, match=cause):
        replayed(load, times)


def test_a_spreadsheets_days(load):
    assert replayed(load, [46027.375, 46027.376], timeUnit="d") == [0, 86.4]


@pytest.mark.parametrize("written", ["1,200", "1,200.00", "1 200", "1\u202f200,0", "1'200"])
def test_a_count_with_a_thousands_separator(load, written):
    assert load(table("isl;osl", f"{written};2,000"), "t.csv").lengths == [(1200, 2000)]


@pytest.mark.parametrize("written", ["1.200", "300,000", "12,5"])
def test_a_count_that_may_have_decimals_stops_the_run(load, written):
    with pytest.raises(RunFailed, match="line 2"):
        load(table("isl;osl", f"{written};9"), "t.csv")


@pytest.mark.parametrize("written", ["1,162.5", "1\u00a0162,5", "1162,5"])
def test_a_time_with_a_thousands_separator(load, written):
    assert replayed(load, [0, written]) == [0, 1162.5]
