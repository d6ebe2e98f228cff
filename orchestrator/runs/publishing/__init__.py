"""Hand a run's staged files to the index: with provenance, and then to the site's hooks."""
