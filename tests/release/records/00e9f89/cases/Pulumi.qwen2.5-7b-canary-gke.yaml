# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# The first `pulumi up` serves and tests the stable model. The second gives its AWQ copy a tenth of the requests.
# docs/serving.md says how to promote it or roll it back.
config:
  gcp:project: my-project
  servefit:cluster:
    provider: gke
    location: us-central1-a
  servefit:resource:
    instanceType: g2-standard-8
    count: 2 # one for each revision
  servefit:inference:
    preset: qwen2.5-7b-instruct
    maxModelLen: 4096
    kserve:
      mode: Knative
      minReplicas: 0 # with a canary, keepFor relies on Knative scaling to zero
      canary:
        preset: qwen2.5-7b-instruct-awq
        trafficPercent: 10
  servefit:loadTest:
    prompts: {promptTokens: 512, outputTokens: 128}
    stages:
      - {users: 4, duration: 2m}
      - {users: 16, duration: 2m}
    slo: {ttftP95: 2s, tpotP95: 100ms}
  servefit:keepFor: 15m
