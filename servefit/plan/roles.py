"""What each Kubernetes object of a plan is for, which decides the patch and the network policy of its pods."""

from typing import Literal, NamedTuple

Role = Literal["server", "router", "loadTest", "keepFor"]


class RoleTraits(NamedTuple):
    patch_key: str  # the key of `servefit:pods` that patches its pods, after `all`
    label: str  # selects its pods
    admits: tuple[Role, ...]  # whose pods may connect to its own
    policy_suffix: str = ""  # tells its NetworkPolicy from that of a role with the same name


ROLES: dict[Role, RoleTraits] = {
    # A replica may span nodes, so the server's pods admit each other.
    "server": RoleTraits("server", "servefit.dev/server", ("server", "router", "loadTest")),
    "router": RoleTraits("router", "servefit.dev/router", ("loadTest",), "-router"),
    "loadTest": RoleTraits("loadTest", "servefit.dev/load-test", ("loadTest",)),
    "keepFor": RoleTraits("loadTest", "servefit.dev/keep-for", (), "-keep"),
}
