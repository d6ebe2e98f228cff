"""The public pages, badges and status documents under `status/`."""
