"""One module a page. Pages only read; their forms post to the API."""
