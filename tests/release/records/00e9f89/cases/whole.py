import pulumi

from servefit.components import ServeFit, plan_stack
from servefit.spec.stack import Spec

spec = Spec.model_validate(
    {
        "cluster": {"provider": "kubernetes"},
        "resource": {"instanceType": "g2-standard-8"},
        "inference": {"preset": "qwen2.5-7b-instruct"},
        "loadTest": {"image": "example.com/locust:1"},
    }
)
stack = ServeFit(name="all", plan=plan_stack(spec=spec, instance="all"), opts=None)
for key, value in stack.outputs.items():
    pulumi.export(key, value)
