"""Words for messages, text that is safe to print, and the log."""
