# For `labwarden serve --settings`. Every key is optional, and an unknown key is an error.
name: catalysis-lab
description: Yields of CO2 hydrogenation.
version: "2.1"                          # default: a digest of the agents' code
url: https://agents.lab.example         # the address that callers use
skills:                                 # publish only these
  screen:
    quality: Within 5% of 40 measured yields.
    limits: Gas phase only.
    examples: ['{"temperatures": [400, 450]}']
    accepts: [text/*, chemical/x-cif]   # for file arguments; default */*
tls: {certificate: server.pem, key: server.key, clients: authority.pem}    # `clients` turns on mTLS
issuers:
  campus: {issuer: "https://login.example", audience: catalysis-lab, jwks: "https://login.example/keys"}
callers:
  robot: {attributes: {group: staff}, rate: 10/min}
  "cert:beamline": {scopes: [tasks.start, artifacts.read], attributes: {group: guests}}
rules:
  - require: size(delegation) == 0 || caller.attributes.group == "staff"
    otherwise: Only staff may pass on others' work.
  - require: use in ["research", "teaching"]
    otherwise: State the `use` of the results.
rate: 6000/min                          # requests from each caller, counted since the server started
max_request_bytes: 4194304
push_to: [https://hooks.lab.example/a2a]
older_clients: true                     # also speak 0.3
repeated_ids: same-task                 # or new-task, for clients that reuse ids
authentication: required                # or none, on loopback only
