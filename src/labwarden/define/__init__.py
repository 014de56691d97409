"""What a user writes: tools, agents and `lw.call()`. Nothing here knows a session."""
