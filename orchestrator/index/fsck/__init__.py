"""Compare catalog, files and pages, and repair what can be derived again."""
