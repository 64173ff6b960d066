"""The table of providers: the places where a stack can run."""

from typing import NamedTuple

from servefit.spec.clouds import CLOUD_OF


class ProviderTraits(NamedTuple):
    is_local: bool = False  # it runs processes on this computer, and no pods
    default_engine: str = "vllm"
    cloud: str | None = None  # the catalog's name for the cloud that it creates machines in


PROVIDERS = {
    "local": ProviderTraits(is_local=True, default_engine="llama.cpp"),
    "kubernetes": ProviderTraits(),
    **{name: ProviderTraits(cloud=facts.name) for name, facts in CLOUD_OF.items()},
}
CLOUDS = {name: traits.cloud for name, traits in PROVIDERS.items() if traits.cloud}
