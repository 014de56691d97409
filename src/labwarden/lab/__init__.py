"""`Lab` and `Run`: the API that the command line and every other front share."""
