"""A log and history in, a diagnosis out."""
