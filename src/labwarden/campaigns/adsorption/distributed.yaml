version: 1
budget: {cpu_hours: 10}

agents:
  operator:
    autonomy: auto
    tools: [cluster, vendor, workstation]

# Each provider's token is the secret with its name.
tools:
  cluster: {secrets: [cluster]}
  vendor: {secrets: [vendor]}
  workstation: {secrets: [workstation]}
