version: 1
budget: {cpu_hours: 10}

agents:
  operator:
    autonomy: auto
    tools: [emt_adsorption, licensed_adsorption]
