"""Which model is served, and where the server finds its weights."""
