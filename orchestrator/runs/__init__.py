"""The coordinator: `run`, `rebuild` and `cancel`, and all that they are made of."""
