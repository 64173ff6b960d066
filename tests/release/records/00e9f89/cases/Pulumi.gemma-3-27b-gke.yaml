# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A 27B model on one 80 GB A100. The model is gated, so run `pulumi config set --secret servefit:hfToken`.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: a2-ultragpu-1g
  servefit:inference:
    preset: gemma-3-27b-instruct
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 1024, outputTokens: 256}
    stages:
      - {users: 2, duration: 2m}
      - {users: 8, duration: 2m}
      - {users: 24, duration: 2m}
    slo: {ttftP95: 2s, tpotP95: 60ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
