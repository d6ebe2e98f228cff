"""Compare the journal, the files and the pages, and repair what can be."""
