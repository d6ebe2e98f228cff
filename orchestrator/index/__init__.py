"""What is published. Every change to it goes through `apply.py` into `journal.py`."""
