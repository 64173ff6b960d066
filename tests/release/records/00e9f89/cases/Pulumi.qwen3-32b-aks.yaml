# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A 32B model on one H100, as a spot machine.
config:
  servefit:cluster:
    provider: aks
    location: eastus
  servefit:resource:
    instanceType: Standard_NC40ads_H100_v5
    spot: true # needs spot quota, and Azure may reclaim the machine during the test
  servefit:inference:
    preset: qwen3-32b
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 1024, outputTokens: 256}
    stages:
      - {users: 4, duration: 2m}
      - {users: 16, duration: 2m}
      - {users: 48, duration: 2m}
    slo: {ttftP95: 1s, tpotP95: 60ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
