"""Read package indexes: their pages, their files and the metadata of those files."""
