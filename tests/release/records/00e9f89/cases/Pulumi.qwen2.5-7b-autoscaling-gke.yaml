# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# KServe on Knative adds an L4 for every 16 requests in flight, up to three.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: g2-standard-8
    count: 3 # room for maxReplicas
  servefit:inference:
    preset: qwen2.5-7b-instruct
    maxModelLen: 4096
    kserve:
      mode: Knative
      modelFormat: vLLM
      minReplicas: 1
      maxReplicas: 3
      scaleMetric: concurrency
      scaleTarget: 16
  servefit:loadTest:
    prompts: {promptTokens: 512, outputTokens: 128}
    stages:
      - {users: 8, duration: 2m}
      - {users: 48, duration: 2m, warmup: 15m} # new replicas need a node, the image and the weights
    slo: {ttftP95: 2s, tpotP95: 100ms}
  servefit:keepFor: 15m
