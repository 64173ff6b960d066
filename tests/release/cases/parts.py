import pulumi
import pulumi_kubernetes

from servefit.components import AddOns, InferenceServer, LoadTest, plan_stack
from servefit.spec.cluster import Cluster
from servefit.spec.inference import Inference, PresetChoice
from servefit.spec.kserve import KServe
from servefit.spec.resource import Resource
from servefit.spec.stack import Spec

spec = Spec(
    cluster=Cluster(provider="kubernetes"),
    resource=Resource(instance_type="g2-standard-8", count=2),
    inference=Inference(
        preset=PresetChoice(name="qwen2.5-7b-instruct"),
        kserve=KServe(mode="Knative", min_replicas=0, scale_target=16),
    ),
)
pulumi.export("url", InferenceServer("chat", plan_stack(spec, instance="chat")).url)

opts = pulumi.ResourceOptions(providers=[pulumi_kubernetes.Provider("mine")])
tested = Spec(
    cluster=Cluster(provider="kubernetes", namespace="team"),
    resource=Resource(instance_type="g2-standard-8"),
    inference=Inference(preset=PresetChoice(name="qwen2.5-7b-instruct")),
    load_test={"image": "example.com/locust:1"},
)
plan = plan_stack(tested, instance="tested")
InferenceServer(name="server", args=plan, opts=opts)
pulumi.export("result", LoadTest("test", plan, opts).result)

installing = spec.model_copy(update={"cluster": Cluster(provider="kubernetes", install=["cert-manager"])})
AddOns("charts", plan_stack(installing, instance="charts"), opts=opts)
