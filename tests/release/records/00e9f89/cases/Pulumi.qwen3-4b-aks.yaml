# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A small open model on one T4, the cheapest GPU on Azure.
config:
  servefit:cluster:
    provider: aks
    location: eastus
  servefit:resource:
    instanceType: Standard_NC8as_T4_v3
  servefit:inference:
    preset: qwen3-4b-instruct
    maxModelLen: 4096
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 512, outputTokens: 128}
    stages:
      - {users: 1, duration: 2m}
      - {users: 4, duration: 2m}
      - {users: 16, duration: 2m}
    slo: {ttftP95: 2s, tpotP95: 100ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
