"""What installers read. All of it is derived from the catalogs."""
