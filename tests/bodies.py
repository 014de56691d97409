import labwarden as lw


def once(tool):
    """An agent's body that calls the tool, and gives its result or how it failed."""

    async def body():
        try:
            return await tool()
        except lw.ToolFailed as failure:
            return failure.kind, failure.message

    return body
