"""`builder = "cibuildwheel"`: one identifier at a time, with the project's own settings kept."""
