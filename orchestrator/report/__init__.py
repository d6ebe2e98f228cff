"""Status documents, the dashboard and alerts."""
