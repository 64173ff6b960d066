"""`servefit:pods`: patches of the pods' templates."""

from typing import Any

from servefit.load.config.section import Section


class Pods(Section):
    """Strategic merge patches of pod templates, each with `metadata` or `spec`."""

    all: dict[str, Any] = {}
    """For every pod. It is applied first."""
    server: dict[str, Any] = {}
    """For the server's pods."""
    router: dict[str, Any] = {}
    """For the router's pod."""
    load_test: dict[str, Any] = {}
    """For Locust's pods and the `keepFor` pod."""
