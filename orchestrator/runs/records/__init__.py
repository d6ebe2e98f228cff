"""Job records: how they change, who holds them, and the logs that they point to."""
