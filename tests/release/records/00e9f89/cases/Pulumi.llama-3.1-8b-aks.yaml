# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# An 8B model on one H100. The model is gated, so run `pulumi config set --secret servefit:hfToken`.
config:
  servefit:cluster:
    provider: aks
    location: eastus
  servefit:resource:
    instanceType: Standard_NC40ads_H100_v5
  servefit:inference:
    preset: llama-3.1-8b-instruct
    maxModelLen: 8192
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 512, outputTokens: 128}
    stages:
      - {users: 8, duration: 2m}
      - {users: 32, duration: 2m}
      - {users: 128, duration: 2m}
    slo: {ttftP95: 500ms, tpotP95: 50ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
