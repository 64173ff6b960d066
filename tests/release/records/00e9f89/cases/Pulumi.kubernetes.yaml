config:
  servefit:cluster: {provider: kubernetes, context: prod}
  servefit:resource: {instanceType: g2-standard-8}
  servefit:inference: {preset: qwen2.5-7b-instruct}
  servefit:loadTest: {image: example.com/locust:1}
  servefit:keepFor: 10m
