# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A small real model on this computer's CPU, served by llama.cpp. `make demo` runs it.
config:
  servefit:cluster:
    provider: local
  servefit:inference:
    preset: smollm2-135m-instruct
    gguf: ~/.cache/servefit/smollm2-135m-instruct.gguf # written by `servefit demo-model`
    maxModelLen: 512
    maxNumSeqs: 4
  servefit:loadTest:
    workers: 2
    prompts: {promptTokens: 32, outputTokens: 16}
    stages:
      - {users: 1, requests: 12}
      - {users: 2, requests: 16}
      - {users: 4, requests: 20}
    slo: {ttftP50: 2s, tpotP50: 200ms} # a median needs 10 requests, where a P95 needs 100
