import re

from servefit.plan.clouds.preflight import Quota, QuotaNeed, cause_of, check_plugin, check_quota
from servefit.problems import Diagnostics


def checked(needs, quotas, held=()):
    diagnostics = Diagnostics()
    read = quotas if callable(quotas) else lambda: quotas
    check_quota(diagnostics, needs, read, held=held, place="here", suggestion="Ask for more.")
    return diagnostics.problems, diagnostics.warnings


def test_what_is_left_may_be_used_up_but_not_exceeded():
    assert checked([QuotaNeed("GPUS", 2)], {"gpus": Quota(3, 1)}) == ([], [])
    (problem,), _ = checked([QuotaNeed("GPUS", 4)], {"gpus": Quota(5, 2)})
    assert (problem.code, problem.path) == ("quota-exceeded", "quota")
    assert re.findall(r"\d+", problem.message) == ["4", "5", "2"]
    assert "`cluster.ignoreQuota: [GPUS]`" in problem.message and problem.message.endswith("Ask for more.")


def test_what_the_stack_holds_is_not_needed_twice():
    assert checked([QuotaNeed("GPUS", 2)], {"GPUS": Quota(2, 2)}, held=[QuotaNeed("GPUS", 2)]) == ([], [])


def test_a_pool_that_has_emptied_frees_no_more_than_the_limit():
    problems, _ = checked([QuotaNeed("GPUS", 4)], {"GPUS": Quota(2, 0)}, held=[QuotaNeed("GPUS", 2)])
    assert len(problems) == 1


def test_a_fallback_counts_only_while_the_limit_is_zero_and_is_shared():
    needs = [QuotaNeed("SPOT", 2, fallback="GPUS"), QuotaNeed("GPUS", 1)]
    assert checked(needs, {"SPOT": Quota(2, 0), "GPUS": Quota(1, 0)}) == ([], [])
    (problem,), _ = checked(needs, {"SPOT": Quota(0, 0), "GPUS": Quota(2, 0)})
    assert "3 GPUS" in problem.message


def test_a_negative_limit_is_none():
    assert checked([QuotaNeed("GPUS", 9)], {"GPUS": Quota(-1, 5)}) == ([], [])


def test_an_unlisted_quota_is_said_to_be_unchecked_unless_it_is_optional():
    problems, (warning,) = checked([QuotaNeed("NEW", 1), QuotaNeed("GLOBAL", 1, optional=True)], {})
    assert not problems
    assert (warning.code, warning.message.split()[0]) == ("not-checked", "NEW")


def test_a_failed_read_is_a_warning_with_its_cause():
    def read():
        raise RuntimeError("403 forbidden\nand a long body")

    problems, (warning,) = checked([QuotaNeed("GPUS", 1)], read)
    assert (problems, warning.code) == ([], "not-checked")
    assert "403 forbidden and a long body" in warning.message


def test_a_plugin_is_looked_for_on_the_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "there").touch(0o755)
    diagnostics = Diagnostics()
    for program in ("there", "missing"):
        check_plugin(diagnostics, program, "Install it.")
    (problem,) = diagnostics.problems
    assert problem.code == "missing-program" and "missing" in problem.message


def test_a_cause_is_one_short_sentence():
    assert cause_of(Exception("1 error occurred:\n\t* not found\n")) == "1 error occurred: * not found."
    assert cause_of(TimeoutError()) == "TimeoutError."
    assert len(cause_of(Exception("<p>Bad gateway</p> " * 1000))) < 1000
