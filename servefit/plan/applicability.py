"""Keys that would be silently ignored where they stand are errors."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from servefit.engines import ENGINES
from servefit.engines.runtimes import has_other_runtime
from servefit.load.config.places import is_bucket
from servefit.problems import Diagnostics
from servefit.spec.clouds import CLOUD_OF, FLEX_START
from servefit.spec.inference import EngineName, EngineOptions, PodOptions
from servefit.spec.resource import Resource
from servefit.spec.stack import Spec


def engine_of(spec: Spec) -> EngineName:
    return spec.inference.engine or ("llama.cpp" if spec.cluster.is_local else "vllm")


def _keys(section: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names)


def _all_but(section: str, model: type[BaseModel], *kept: str) -> tuple[str, ...]:
    return _keys(section, *(name for name in model.model_fields if name not in kept))


@dataclass(frozen=True)
class Rule:
    keys: tuple[str, ...]
    ignored_when: Callable[[Spec], bool]
    reason: str


def _only_on(providers: Collection[str], *keys: str) -> Rule:
    names = " and ".join(f"`{name}`" for name in providers)
    reason = f"it is for the {'providers' if len(providers) > 1 else 'provider'} {names}"
    return Rule(keys, lambda spec: spec.cluster.provider not in providers, reason)


def _only_for(engine: str, key: str) -> Rule:
    return Rule(
        (f"inference.{key}",), lambda spec: engine_of(spec) != engine, f"it is for `engine: {engine}`"
    )


_ENGINE_KEYS = (
    *_all_but("inference", EngineOptions, "engine"),
    *_keys("inference", "weights_path", "gguf", "triton"),
)
RULES = (
    Rule(
        (
            *_all_but("resource", Resource),
            *_all_but("inference", PodOptions, "health_path"),
            *_ENGINE_KEYS,
            "inference.kserve",
            "keep_for",
            "pods.server",
        ),
        lambda spec: spec.inference.endpoint is not None,
        "servefit starts no server for an `endpoint`",
    ),
    Rule(
        (*_ENGINE_KEYS, *_keys("inference", "command", "shell", "image")),
        lambda spec: spec.inference.template is not None,
        "a `template` names its own image and starts it in its own way",
    ),
    Rule(
        (
            *_all_but("resource", Resource),
            *_all_but("inference", PodOptions, "port", "env", "health_path", "routing", "replicas"),
            *_keys("inference", "template", "kserve", "engine_version"),
            *_keys("cluster", "namespace", "service_account", "install"),
            *_keys("load_test", "image", "image_pull_secrets", "templates_path"),
            *("keep_for", "hf_token_from", "pods", "labels", "cluster.network_policy"),
        ),
        lambda spec: spec.cluster.is_local,
        "`cluster.provider` is `local`, which runs processes on this computer",
    ),
    _only_on(
        CLOUD_OF,
        *_keys("cluster", "location", "existing", "network", "subnet", "private_nodes"),
        *_keys("resource", "zones", "disk_size", "existing_pool", "reservation"),
        *("cluster.cpu_instance_type", "cluster.ignore_quota", "load_test.registry"),
    ),
    _only_on(
        ["kubernetes"], "cluster.kubeconfig", "cluster.context", "inference.gpu_memory", "inference.gpu_core"
    ),
    _only_on(
        [*(name for name, cloud in CLOUD_OF.items() if FLEX_START in cloud.purchases), "kubernetes"],
        "resource.flex_start",
    ),
    _only_on(["gke"], "hf_token_from.secret_manager"),
    _only_on(["aks"], "cluster.existing.resource_group"),
    Rule(
        _keys("cluster", "network", "subnet", "private_nodes"),
        lambda spec: bool(spec.cluster.existing),
        "`cluster.existing` has its network",
    ),
    Rule(("cluster.network",), lambda spec: spec.cluster.provider == "aks", "`cluster.subnet` names it too"),
    Rule(
        ("cluster.cpu_instance_type",),
        lambda spec: bool(spec.cluster.existing) and not spec.load_test,
        "no CPU pool is created",
    ),
    Rule(
        _keys("resource", "zones", "disk_size", "reservation"),
        lambda spec: bool(spec.resource.existing_pool),
        "`existingPool` is used as it is",
    ),
    Rule(("load_test.proxy",), lambda spec: not spec.inference.endpoint, "it is for an `endpoint`"),
    Rule(
        (
            *_keys("inference", "service_account", "data", "image_pull_secrets", "preset.image_pull_secrets"),
            *("cluster.service_account", "load_test.image_pull_secrets", "hf_token_from.kubernetes_secret"),
        ),
        lambda spec: spec.cluster.namespace is None,
        "it refers to an existing object, but without `cluster.namespace` the stack creates an empty namespace",
    ),
    Rule(("hf_token_from",), lambda spec: spec.hf_token is not None, "`hfToken` is set too"),
    Rule(
        ("keep_for", "headers", "cluster.service_account", "pods.load_test"),
        lambda spec: spec.load_test is None,
        "it belongs to the load test, and there is no `loadTest`",
    ),
    Rule(
        ("inference.scheduling_timeout",),
        lambda spec: spec.load_test is None and not spec.resource.flex_start,
        "it belongs to the load test, and there is no `loadTest`",
    ),
    Rule(
        ("load_test.registry",),
        lambda spec: bool(spec.load_test and spec.load_test.image),
        "nothing is built when `loadTest.image` is given",
    ),
    Rule(("inference.revision",), lambda spec: spec.inference.model is None, "it goes with `model`"),
    Rule(
        ("inference.revision",),
        lambda spec: is_bucket(spec.inference.model or ""),
        "a bucket's folder has no revisions",
    ),
    Rule(
        ("api_key",),
        lambda spec: spec.load_test is None and (not spec.inference.expose or spec.inference.unauthenticated),
        "there is no `loadTest` to send it, and no exposed server that requires it",
    ),
    Rule(
        _keys("inference", "source_ranges", "unauthenticated"),
        lambda spec: not spec.inference.expose,
        "it goes with `expose`",
    ),
    Rule(
        ("inference.router_image", "pods.router"),
        lambda spec: spec.inference.routing == "service",
        "`routing: service` has no router",
    ),
    Rule(("inference.replicas",), lambda spec: spec.inference.autoscale is not None, "`autoscale` sets them"),
    Rule(("inference.shell",), lambda spec: spec.inference.command is None, "it goes with `command`"),
    Rule(
        _keys("inference", "extra_args", "adapters", "gguf"),
        lambda spec: spec.inference.command is not None,
        "`command` replaces the engine's command line",
    ),
    Rule(
        _keys("inference.kserve", "runtime", "runtime_version", "protocol_version"),
        lambda spec: not (spec.inference.kserve and spec.inference.kserve.model_format),
        "it goes with `modelFormat`",
    ),
    Rule(
        _keys("inference.kserve", "container_concurrency", "timeout"),
        lambda spec: not spec.inference.uses_knative,
        "it acts on Knative's proxy, which needs `mode: Knative`",
    ),
    Rule(
        ("inference.weights_path",),
        lambda spec: bool(spec.inference.storage_uri),
        "`kserve.storageUri` brings the weights",
    ),
    Rule(
        (*_ENGINE_KEYS, "inference.engine"),
        lambda spec: has_other_runtime(spec.inference),
        "this KServe runtime starts its own server",
    ),
    Rule(("inference.gpu_core",), lambda spec: spec.inference.gpu_memory is None, "it goes with `gpuMemory`"),
    Rule(
        ("inference.gpus",),
        lambda spec: spec.inference.gpu_memory is not None,
        "`gpuMemory` asks for a share of one GPU",
    ),
    *(_only_for(name, launcher.own_key) for name, launcher in ENGINES.items() if launcher.own_key),
)


def _is_given(spec: Spec, key: str) -> bool:
    """Says whether a key has another value than its default."""
    *parents, name = key.split(".")
    section: BaseModel | None = spec
    for parent in parents:
        section = getattr(section, parent, None)
    return section is not None and getattr(section, name) != type(section).model_fields[name].default


def check_ignored_keys(spec: Spec, diagnostics: Diagnostics) -> None:
    reasons = {
        key: rule.reason
        for rule in reversed(RULES)  # the first rule's reason wins
        if rule.ignored_when(spec)
        for key in rule.keys
        if _is_given(spec, key)
    }
    for key, reason in sorted(reasons.items()):
        path = ".".join(map(to_camel, key.split(".")))
        diagnostics.error(path, f"would have no effect: {reason}. Remove it.", code="no-effect")
