# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# An 8B model on one L4. The model is gated, so run `pulumi config set --secret servefit:hfToken`.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: g2-standard-8
  servefit:inference:
    preset: llama-3.1-8b-instruct
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 512, outputTokens: 128}
    stages:
      - {users: 2, duration: 2m}
      - {users: 8, duration: 2m}
      - {users: 24, duration: 2m}
    slo: {ttftP95: 2s, tpotP95: 100ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
