"""Reading a stack file. tests/e2e/test_stack_files.py holds the real Pulumi to the same readings."""

from pathlib import Path

import pytest

from servefit.problems import InputError
from servefit.stackfile.file import read_stack_file
from servefit.stackfile.pulumi_yaml import MAX_BYTES, MAX_VALUES
from tests.stackfile.readings import READINGS, Reading, decoded


def error_of(folder, text):
    with pytest.raises(InputError) as raised:
        read_stack_file(Reading(text, None).write(folder))
    (problem,) = raised.value.problems
    return problem


@pytest.mark.parametrize("reading", READINGS.values(), ids=READINGS)
def test_a_file_gives_the_config_that_pulumi_makes_of_it(tmp_path, reading):
    path = reading.write(tmp_path)
    if reading.config is None:
        with pytest.raises(InputError) as raised:
            read_stack_file(path)
        assert Path(raised.value.problems[0].path).name in ("Pulumi.yaml", "Pulumi.test.yaml")
    else:
        assert decoded(read_stack_file(path).config) == decoded(reading.config)


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("cp1252", ["line 3", "UTF-8"]),
        ("tab indentation", ["line 2, column 1", "spaces"]),
        ("unclosed quote", ["line 2", "quotes"]),
        ("windows path", ["line 2", "single quotes"]),
        ("repeated key", ["line 3", "line 2"]),
        ("no space after the colon", ["space"]),
        ("placeholder", ["line 2", "quotes"]),
    ],
)
def test_an_error_names_the_place_and_a_way_out(tmp_path, name, told):
    error = error_of(tmp_path, READINGS[name].file)
    assert error.code == ("not-a-stack-file" if "colon" in name else "invalid-yaml")
    assert [words for words in told if words not in error.message] == []


def doubling(first, each):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {each.format(n)}\n" for n in range(100))


WIDE = "{" + ", ".join(f"k{n}: 1" for n in range(MAX_VALUES // 4)) + "}"
PAST_A_LIMIT = {
    "bytes": ("#" * (MAX_BYTES + 1), "1 MiB"),
    "values": ("a: [" + "1," * (MAX_BYTES // 3) + "]", "20,000 values"),
    "brackets": ("[" * MAX_BYTES, "40 levels"),
    "dashes": ("- " * (MAX_BYTES // 2), "40 levels"),
    "aliases of lists": (doubling("[x]", "[*a{0}, *a{0}]"), "20,000 values"),
    "aliases of a long text": (f"a: &a {'x' * (MAX_BYTES // 2)}\nb: [*a, *a]", "1 MiB"),
    "aliases in a chain": (doubling("[x]", "[*a{0}]"), "40 levels"),
    "merges": (doubling(WIDE, "{{<<: *a{0}}}"), "20,000 values"),
}


@pytest.mark.parametrize(("text", "limit"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_with_that_limit(tmp_path, text, limit):
    assert limit in error_of(tmp_path, text).message


def test_a_huge_file_is_not_read_to_its_end(tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(2**38)  # sparse
    with pytest.raises(InputError) as raised:
        read_stack_file(tmp_path / "huge.yaml")
    assert raised.value.problems[0].code == "too-large"


def test_a_file_at_the_limit_is_read(tmp_path):
    text = "config:\n  a:b: 1\n".ljust(MAX_BYTES, "#")
    assert read_stack_file(Reading(text, None).write(tmp_path)).config == {"a:b": "1"}


def test_relative_paths_start_at_the_project_or_else_at_the_file(tmp_path):
    path = Reading("", {}).write(tmp_path)
    assert read_stack_file(path).root == tmp_path
    (tmp_path / "Pulumi.yaml").unlink()
    assert read_stack_file(path).root == tmp_path / "stacks"
