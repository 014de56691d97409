version: 1
budget: {gpu_hours: 1000, lab_hours: 12}

agents:
  operator:
    autonomy: auto
    tools: [relax, cast_ingot]

tools:
  relax:
    limits: {max_steps: [1, 500]}
  cast_ingot:
    limits: {temperature: [900 K, 1900 K]}
    approvals: 1
