"""The lab in a browser, and its HTTP API. It is a front over `Lab`, and holds no rules. `Lab.console` starts it."""
