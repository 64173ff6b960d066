# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# An embedding model on one L4. The test calls /v1/embeddings, and reports the cost per million input tokens.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: g2-standard-8
  servefit:inference:
    preset: qwen3-embedding-0.6b
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    batchSize: 16 # texts in each request
    prompts: {promptTokens: 256}
    stages:
      - {users: 1, duration: 2m}
      - {users: 4, duration: 2m}
      - {users: 16, duration: 2m}
    slo: {latencyP95: 1s}
  servefit:keepFor: 10m # stop the GPUs this long after the test
