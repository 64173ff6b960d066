# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A fleet for production: 2 to 4 replicas behind a router that keeps each conversation with its cache.
# To go on serving, remove loadTest and keepFor. docs/production.md explains the rest.
config:
  servefit:cluster:
    provider: aks
    location: eastus
  servefit:resource:
    instanceType: Standard_NC40ads_H100_v5
    count: 4 # room for autoscale.max
  servefit:inference:
    preset: qwen2.5-7b-instruct
    maxModelLen: 8192
    serviceName: chat
    routing: prefix
    autoscale: {min: 2, max: 4, requestsPerReplica: 96} # `servefit report --write-stack` measures the last
    # expose: internal # first: pulumi config set --secret servefit:apiKey
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 256, outputTokens: 128}
    turns: 4
    stages:
      - {users: 160, duration: 2m}
      - {users: 360, duration: 2m, warmup: 15m} # new replicas need a node, the image and the weights
    slo: {ttftP95: 2s, tpotP95: 100ms}
  servefit:keepFor: 15m
