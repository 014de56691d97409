version: 1
budget: {gpu_hours: 2000}

agents:
  operator:
    autonomy: auto
    tools: [load_candidates, relax]
    delegates: [analyst]
  analyst:
    tools: [plot_results]

tools:
  relax:
    limits: {max_steps: [1, 500]}

knobs:
  exploration: [0, 1]
  max_evaluations: [0, 300]
