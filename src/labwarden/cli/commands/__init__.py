"""One module per group of commands. Each has a Typer named `app`, which is added to the command."""
