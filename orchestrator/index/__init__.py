"""The catalog, its pages, retention and repair."""
