"""Put the solver's result into words: why a package blocks, and what to do."""
