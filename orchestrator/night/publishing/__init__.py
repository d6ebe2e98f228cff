"""Hand a night's wheels to the index, and what follows from that."""
