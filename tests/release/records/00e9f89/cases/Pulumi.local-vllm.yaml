# yaml-language-server: $schema=../servefit/spec/stack.schema.json
# A small real model, served by the `vllm` on PATH: on this computer's NVIDIA GPUs, or else on its CPU.
# `make demo ENGINE=vllm` runs it.
config:
  servefit:cluster:
    provider: local
  servefit:inference:
    preset: smollm2-135m-instruct
    engine: vllm
    dtype: float32 # most CPUs compute faster in it than in bfloat16
    maxModelLen: 512
    maxNumSeqs: 4
  servefit:loadTest:
    prompts: {promptTokens: 32, outputTokens: 16}
    stages:
      - {users: 1, duration: 5s}
      - {users: 4, requests: 20}
    slo: {ttftP50: 5s, tpotP50: 1s} # a median needs 10 requests, where a P95 needs 100
