config:
  servefit:cluster: {provider: kubernetes}
  servefit:inference: {endpoint: "http://vllm.models:8000"}
  servefit:loadTest: {image: example.com/locust:1, autostart: false}
