# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A vision model on one H100. The server accepts images, and the fit counts its image encoder.
# This test sends only text. To measure images too, name a prompt file that has some, as docs/prompts.md describes.
config:
  servefit:cluster:
    provider: aks
    location: eastus
  servefit:resource:
    instanceType: Standard_NC40ads_H100_v5
  servefit:inference:
    preset: qwen3-vl-8b-instruct
    maxModelLen: 32768 # one large image can take 16,384 tokens
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 1024, outputTokens: 256}
    stages:
      - {users: 4, duration: 2m}
      - {users: 16, duration: 2m}
      - {users: 64, duration: 2m}
    slo: {ttftP95: 2s, tpotP95: 50ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
