"""The providers that a caller hands to a component."""

from collections.abc import Mapping

import pulumi


def callers_provider(opts: pulumi.ResourceOptions | None, package: str) -> pulumi.ProviderResource | None:
    """Returns the provider that Pulumi will choose, for checks that run before the component is registered."""
    if opts is None:
        return None
    listed = opts.providers.values() if isinstance(opts.providers, Mapping) else opts.providers or ()
    inherited = opts.parent.get_provider(f"{package}:index:Provider") if opts.parent else None
    return next((each for each in (opts.provider, *listed) if each and each.package == package), inherited)
