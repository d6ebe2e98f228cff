"""`python -m orchestrator` is the `nightwheel` command."""

from orchestrator.cli.app import main

main()
