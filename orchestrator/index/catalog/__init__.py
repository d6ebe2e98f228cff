"""Each project's catalog, which is the truth about what is published, and questions to it."""
