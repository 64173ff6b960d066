# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A 70B model, split over two H100s. The model is gated, so run `pulumi config set --secret servefit:hfToken`.
config:
  servefit:cluster:
    provider: aks
    location: eastus
  servefit:resource:
    instanceType: Standard_NC80adis_H100_v5
  servefit:inference:
    preset: llama-3.3-70b-instruct
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 1024, outputTokens: 256}
    stages:
      - {users: 4, duration: 2m}
      - {users: 16, duration: 2m}
      - {users: 48, duration: 2m}
    slo: {ttftP95: 2s, tpotP95: 80ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
  servefit:maxHourlyUsd: 15 # refuse to deploy if it could cost more per hour
