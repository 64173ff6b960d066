import pytest

from tests.stacks import codes_of, config_of, plan_of, problems_in

LOCAL = {"inference": {"preset": "smollm2-135m-instruct", "gguf": "model.gguf"}}


def test_the_server_listens_on_loopback_at_a_port_of_its_stack(tmp_path):
    one, again, other = (plan_of(config_of(LOCAL), root=tmp_path, name=name).server for name in "aab")
    assert one.target.url.startswith("http://127.0.0.1:")
    assert one.target.url == again.target.url != other.target.url
    assert str(tmp_path / "model.gguf") in one.process.command


def test_the_fit_uses_the_size_of_the_file(tmp_path):
    assert ("missing-file", "inference.gguf") in codes_of(plan_of(config_of(LOCAL), root=tmp_path).warnings)
    with (tmp_path / "model.gguf").open("wb") as sparse:
        sparse.truncate(2**27)
        assert plan_of(config_of(LOCAL), root=tmp_path).server.record.fit.weights_gib_per_gpu < 0.2
        sparse.truncate(2**42)
        assert list(problems_in(config_of(LOCAL), root=tmp_path)) == ["resource.instanceType"]


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"inference": {"engine": "sglang"}}, "inference.engine"),
        ({"resource": {"count": 2}}, "resource.count"),
    ],
)
def test_what_needs_a_cluster_is_refused(change, path):
    assert "local" in problems_in(config_of(LOCAL, **change))[path]
