"""A tool's `undo=`, as a tool that goes through the gate under that tool's name."""

from __future__ import annotations

from typing import Any

from labwarden.runtime.tools import Tool


class _UndoTool(Tool[Any]):
    def __init__(self, tool: Tool[Any]) -> None:
        assert tool.undo is not None
        super().__init__(tool.undo, name=f"{tool.name}.undo", effect="reversible")
        if isinstance(tool.resource, str):
            self.resource = tool.resource
        self.undoes = tool.name

    def register(self, kind: type) -> None:
        """A contract names the tool, never its undo."""


def undo_tool(tool: Tool[Any]) -> Tool[Any]:
    return tool.undo if isinstance(tool.undo, Tool) else _UndoTool(tool)
