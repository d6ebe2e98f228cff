"""`nightwheel init`: write first recipes for a source."""
