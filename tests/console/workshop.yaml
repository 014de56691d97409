version: 1
budget: {gpu_hours: 1000, lab_hours: 100}
agents:
  operator:
    tools: [simulate, run_reactor, dose, open_valve, echo, mill]
tools:
  run_reactor:
    limits: {temperature: [300 K, 500 K]}
    expire_after: 12 h
  dose: {approvals: 0}
