# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A model larger than a node: tensor parallel over each node's 8 H100s, and a pipeline over the two nodes.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: a3-highgpu-8g
    count: 2
    spot: true
  servefit:inference:
    preset: deepseek-r1
    maxModelLen: 16384
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 1024, outputTokens: 512}
    stages:
      - {users: 8, duration: 3m}
      - {users: 32, duration: 3m}
      - {users: 128, duration: 3m}
    slo: {ttftP95: 5s, tpotP95: 100ms}
  servefit:keepFor: 10m
