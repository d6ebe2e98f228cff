"""Turn the cells of the matrix into jobs, with their needs, pins and upstreams."""
