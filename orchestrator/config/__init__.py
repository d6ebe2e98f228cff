"""Read recipes and the site file into strict models."""
