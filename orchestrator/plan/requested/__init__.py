"""Plan the runs that somebody asks for by name: that of a commit, and that of a release."""
