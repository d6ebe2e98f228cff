"""The scheduler, job records, claims and rebuilds."""
