config:
  servefit:cluster: {provider: aks, location: eastus, existing: {name: mine, resourceGroup: theirs}}
  servefit:resource: {instanceType: Standard_NC24ads_A100_v4, spot: true}
  servefit:inference: {preset: qwen2.5-7b-instruct}
  servefit:loadTest:
    prompts: {file: prompts.txt}
