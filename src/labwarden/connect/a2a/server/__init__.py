"""`labwarden serve`: agents as A2A skills, and their runs as tasks."""

from labwarden.connect import need_extra

need_extra("a2a", "Serving over A2A", "a2a", "sse_starlette")
