config:
  gcp:project: my-project
  servefit:cluster: {provider: gke, location: us-central1, network: theirs, subnet: nodes}
  servefit:resource: {instanceType: g2-standard-8, zones: [us-central1-b], taints: ["team=ml:NoSchedule"]}
  servefit:inference: {preset: qwen2.5-7b-instruct, engine: sglang}
