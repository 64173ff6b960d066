# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A fleet for production: 2 to 4 replicas behind a router that keeps each conversation with its cache.
# To go on serving, remove loadTest and keepFor. docs/production.md explains the rest.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: g2-standard-8
    count: 4 # room for autoscale.max
  servefit:inference:
    preset: qwen2.5-7b-instruct
    maxModelLen: 8192
    serviceName: chat
    routing: prefix
    autoscale: {min: 2, max: 4, requestsPerReplica: 16} # `servefit report --write-stack` measures the last
    managedPrometheus: gke
    # expose: internal # first: pulumi config set --secret servefit:apiKey
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 256, outputTokens: 128}
    turns: 4
    stages:
      - {users: 24, duration: 2m}
      - {users: 60, duration: 2m, warmup: 15m} # new replicas need a node, the image and the weights
    slo: {ttftP95: 2s, tpotP95: 100ms}
  servefit:keepFor: 15m
