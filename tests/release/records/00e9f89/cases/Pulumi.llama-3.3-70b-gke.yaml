# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A 70B model, split over four 80 GB A100s. The model is gated, so run `pulumi config set --secret servefit:hfToken`.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: a2-ultragpu-4g
  servefit:inference:
    preset: llama-3.3-70b-instruct
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 1024, outputTokens: 256}
    stages:
      - {users: 8, duration: 2m}
      - {users: 32, duration: 2m}
      - {users: 128, duration: 2m}
    slo: {ttftP95: 2s, tpotP95: 60ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
  servefit:maxHourlyUsd: 25 # refuse to deploy if it could cost more per hour
