# What agents may do in this lab. Anything not listed is refused.
version: 1

# Any units that your tools name in `cost=`. A call that does not fit is refused.
budget: {cpu_hours: 100, lab_hours: 24}

agents:
  operator:                  # an agent's name or role
    autonomy: auto           # read-only, propose-only, auto or approval
    tools: [simulate, run_reactor]

tools:
  run_reactor:
    limits: {temperature: [300 K, 500 K]}
    approvals: 1             # how many people must agree to each call
