# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A hybrid model on one 40 GB A100. Three of every four layers keep a state of fixed size, so long prompts are cheap.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: a2-highgpu-1g
  servefit:inference:
    preset: qwen3.5-9b
    maxModelLen: 32768
    extraArgs: [--language-model-only] # leave out the image encoder, whose memory then goes to the cache
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 4096, outputTokens: 256}
    stages:
      - {users: 2, duration: 2m}
      - {users: 8, duration: 2m}
      - {users: 32, duration: 2m}
    slo: {ttftP95: 3s, tpotP95: 60ms}
  servefit:keepFor: 10m # stop the GPUs this long after the test
