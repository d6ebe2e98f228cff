"""Where the commands of a job run: this machine or a container, and their environments."""
