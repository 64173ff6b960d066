"""Which model is served, on which machine, and whether it fits."""
