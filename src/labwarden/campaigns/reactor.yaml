version: 1
budget: {lab_hours: 24}

agents:
  operator:
    autonomy: auto
    tools: [run_reactor]

tools:
  run_reactor:
    limits: {temperature: [300 K, 500 K], pressure: [1 bar, 15 bar]}
    uris: {destination: "tiled://dataset"}
    approvals: 2             # two different people
    canary: 1                # one run must pass before the rest are released
    max_concurrent: 1
