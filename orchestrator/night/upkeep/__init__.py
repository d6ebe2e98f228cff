"""Look after a store between nights: discard a run, and repair damage."""
