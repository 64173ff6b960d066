# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A 32B model on the cheapest machine that is predicted to meet the targets. `servefit check` shows which one that is.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1 # the GPUs go to a zone that has them
  servefit:resource:
    instanceType: auto
  servefit:inference:
    preset: qwen3-32b
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 1024, outputTokens: 256}
    stages:
      - {users: 2, duration: 2m}
      - {users: 8, duration: 2m}
      - {users: 32, duration: 2m}
    slo: {ttftP95: 3s, tpotP95: 120ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
  servefit:maxHourlyUsd: 6 # refuse to deploy if the machine that `auto` picks makes it cost more per hour
