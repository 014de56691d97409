"""The live path of a tool call: verdict, ask, intent, attempt, result, doubt."""
