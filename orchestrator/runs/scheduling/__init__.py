"""Start each job on its pool when its needs are built."""
