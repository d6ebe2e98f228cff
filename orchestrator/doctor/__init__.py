"""Check a machine, a store and the site's pools before a night depends on them."""
