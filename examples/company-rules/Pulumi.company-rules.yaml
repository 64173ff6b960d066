# yaml-language-server: $schema=../../servefit/spec/stack.schema.json
# A stack for a cluster with tainted nodes, Pod Security `restricted` and a ResourceQuota: see namespace.yaml.
# Copy it to stacks/. docs/company-rules.md explains it.
config:
  servefit:cluster:
    provider: kubernetes
    namespace: ml-team
    networkPolicy: true
  servefit:resource:
    instanceType: g2-standard-8
  servefit:inference:
    preset: qwen2.5-7b-instruct
    maxModelLen: 8192
    cpu: 6 # each is a request and a limit, as the quota demands
    memory: 24Gi
  servefit:loadTest:
    image: registry.example.com/ml/servefit-locust:1 # docker build -t IMAGE servefit/load
    prompts: {promptTokens: 512, outputTokens: 128}
    stages:
      - {users: 4, duration: 2m}
      - {users: 16, duration: 2m}
  servefit:keepFor: 10m
  servefit:labels:
    cost-center: ml-42
  servefit:pods:
    all:
      spec:
        tolerations:
          - {key: example.com/team, value: ml, effect: NoSchedule}
    server: # servefit's own pods pass `restricted` without a patch
      spec:
        securityContext:
          runAsNonRoot: true
          runAsUser: 2000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: main
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
