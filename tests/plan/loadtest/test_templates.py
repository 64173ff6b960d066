"""`loadTest.templatesPath`."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from servefit.plan.loadtest.templates import render_folder
from tests.stacks import LOAD_TEST, ROOT, config_of, errors_in, plan_of, problems_in

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ name }}-own\ndata:\n"


def rendered(folder, text, **variables):
    (folder / "own.yaml.j2").write_bytes(text.encode())
    return render_folder(folder, {"name": "test", "namespace": "space", **variables})


def own_templates(path="own", **changes):
    return config_of(loadTest=LOAD_TEST | {"templatesPath": path}, **changes)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(value=st.text())
@example(value="a\n---\nkind: Secret\n\"{{ 1 + 1 }}' ${x} #")
@example(value="true")
@example(value="\ue0000\ue001")
def test_any_value_stays_text(tmp_path_factory, value):
    body = '  bare: {{ v }}\n  quoted: "{{ v }}"\n  part: <{{ v }}>\n  block: |-\n    {{ v }}\n  list: [{{ v }}]\n'
    (found,) = rendered(tmp_path_factory.mktemp("own"), HEAD + body, v=value)
    assert found["data"] == {
        "bare": value,
        "quoted": value,
        "part": f"<{value}>",
        "block": value,
        "list": [value],
    }


def test_a_bare_value_keeps_its_type_and_a_quoted_one_is_text(tmp_path):
    body = '  a: {{ n }}\n  b: "{{ n }}"\n  c: {{ m }}\n  d: "{{ m | tojson }}"\n  e: "{{ t }}"\n  f: 2026-01-02\n'
    (found,) = rendered(tmp_path, HEAD + body, n=2, m={"k": "<"}, t=True)
    assert found["data"] == {
        "a": 2,
        "b": "2",
        "c": {"k": "<"},
        "d": '{"k": "<"}',
        "e": "true",
        "f": "2026-01-02",
    }
    assert found["metadata"] == {"name": "test-own", "namespace": "space"}


def test_plain_words_mean_what_they_do_to_kubectl(tmp_path):
    (found,) = rendered(
        tmp_path, HEAD + "  mode: 0644\n  ports: 80:22\n  sign: =\n  <<: {flag: yes, mode: 1}\n"
    )
    assert found["data"] == {"mode": 0o644, "ports": "80:22", "sign": "=", "flag": True}


def test_macros_includes_and_shell_variables_work(tmp_path):
    (tmp_path / "_part.j2").write_text("  included: {{ v }}\n")
    body = "{% macro line(key) %}  {{ key }}: {{ v }}{% endmacro %}{{ line('a') }}\n"
    body += "{% include '_part.j2' %}  b: $${HOME}\n"
    (found,) = rendered(tmp_path, HEAD + body, v="x: y")
    assert found["data"] == {"a": "x: y", "included": "x: y", "b": "${HOME}"}


def test_a_file_saved_on_windows_gives_the_same_objects(tmp_path):
    text = HEAD + "  a: |\n    one\n    two\n"
    assert rendered(tmp_path, "\ufeff" + text.replace("\n", "\r\n")) == rendered(tmp_path, text)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("  a: b\n  c: {{ workres }}\n", r"own.yaml.j2:7: 'workres' is undefined. Did you mean workers\?"),
        ("  a: {{ test.nothing }}\n", "own.yaml.j2:6: .*nothing"),
        ("  a: {{ [1, nothing] }}\n", "own.yaml.j2:6: 'nothing' is undefined"),
        ("  a: {% if %}\n", "own.yaml.j2:6: "),
        ("  a: {{ 1 / 0 }}\n", "own.yaml.j2:6: division by zero"),
        ("  a: b\n  c: ${namespace}\n", r"own.yaml.j2:7: \${namespace} is Terraform's syntax"),
        ("%{ for x in list ~}\n", "own.yaml.j2:6: .* is Terraform's syntax"),
        (
            "{% for n in range(9) %}\n  k{{ n }}: v\n{% endfor %}\n  a: b: c\n",
            "own.yaml.j2:9: is not valid YAML",
        ),
        ("  a: b\n  a: c\n", "own.yaml.j2:7: .*a key is there twice"),
        ("  a: b\n---\nkind: Pod\n", "object number 2 needs an apiVersion"),
        ("---\n" + HEAD.replace("metadata:", "metadata:\n  ownerReferences: me"), "list of mappings"),
        ("  a: b\n---\n" + HEAD, "is there twice"),
        ("  a: " + "[" * 2000 + "]" * 2000, "nested too deeply"),
        (
            "  a0: &a0 [x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "100,000 values",
        ),
        ("#" * 300_000, "256 KiB"),
    ],
    ids=lambda text: text[:30],
)
def test_an_error_names_file_and_line(tmp_path, body, message):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "own.yaml.j2").write_text(HEAD + body)
    assert re.search(message, problems_in(own_templates(), root=tmp_path)["loadTest.templatesPath"])


def test_a_missing_or_empty_folder_is_refused(tmp_path):
    for folder in ("absent", "."):
        assert errors_in(own_templates(folder), root=tmp_path) == {("bad-template", "loadTest.templatesPath")}


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "own.yaml.tpl").write_text(HEAD + '  workers: "{{ workers }}"\n')
    assert plan_of(own_templates("~")).job.user_objects[0]["data"] == {"workers": "1"}
    assert errors_in(own_templates("~", keepFor="1m")) == {("templates-lack-job", "keepFor")}


def test_every_documented_variable_renders(tmp_path):
    table = [line for line in (ROOT / "docs/templates.md").read_text().splitlines() if line.startswith("| `")]
    expressions = {name for line in table for name in re.findall(r"`\{\{ (.*?) \}\}`", line)}
    (tmp_path / "all.yaml").write_text(
        HEAD + "".join(f"  k{n}: {{{{ {e} }}}}\n" for n, e in enumerate(expressions))
    )
    job = plan_of(own_templates(str(tmp_path))).job
    assert len(job.user_objects[0]["data"]) == len(expressions)
    assert set(job.variables) - {name.partition(".")[0] for name in expressions} == {"keep_for_settings"}


def test_templates_get_fixed_times_where_the_generator_would_choose():
    test = plan_of(config_of(loadTest={"image": LOAD_TEST["image"]})).job.variables["test"]
    assert (test["warmup"], {stage["duration"] for stage in test["stages"]}) == ("0s", {"30s"})
