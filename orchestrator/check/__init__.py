"""Ask any index whether requirements install from wheels, and what blocks them.

`api.check` goes through the folders in order: `inputs/`, `indexes/`, `solver/` and `explain/`.
`lookup.py` has the single questions that planning asks.
"""
