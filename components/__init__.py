"""Pulumi components that turn a plan into resources. They check only what needs the cloud."""

from .add_ons import AddOns
from .inference_server import InferenceServer, InferenceServerArgs
from .load_test import LoadTest, LoadTestArgs
from .planning import plan_stack
from .servefit_stack import ServeFit

__all__ = [
    "AddOns",
    "InferenceServer",
    "InferenceServerArgs",
    "LoadTest",
    "LoadTestArgs",
    "ServeFit",
    "plan_stack",
]
