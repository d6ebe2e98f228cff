"""What installers read. All of it is derived from the journal, and nothing is read back from it."""
