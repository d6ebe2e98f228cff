"""This machine: its processes, variables, files and Pythons."""
