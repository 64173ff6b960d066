config:
  gcp:project: my-project
  servefit:cluster: {provider: gke, location: us-central1-a, existing: prod}
  servefit:resource: {instanceType: auto, labelSelector: {matchLabels: {app: llm}}}
  servefit:inference: {preset: qwen2.5-7b-instruct}
  servefit:loadTest:
    registry: europe-docker.pkg.dev/shared/images
    outputBucket: gs://data/results
    prompts: {file: prompts.txt}
