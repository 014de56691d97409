# The conformance kit sends no token, and uses one message id for many tasks.
authentication: none
repeated_ids: new-task
# Its schema for cards forbids the fields that 0.3 clients need.
older_clients: false
# The port of the kit's webhook receiver. Fix it in your copy of the kit.
push_to: http://127.0.0.1:8799/webhook
