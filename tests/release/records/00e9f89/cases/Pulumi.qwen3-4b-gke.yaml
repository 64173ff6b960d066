# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A cheap first run: a 4B model, which needs no token, on a spot L4.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: g2-standard-4
    spot: true # Google may reclaim the machine, which spoils that run
  servefit:inference:
    preset: qwen3-4b-instruct
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 512, outputTokens: 128}
    stages:
      - {users: 4, duration: 2m}
      - {users: 16, duration: 2m}
      - {users: 64, duration: 2m}
    slo: {ttftP95: 1s, tpotP95: 60ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
