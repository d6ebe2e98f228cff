"""URLs, the user's index settings, and reading over HTTP as pip would."""
