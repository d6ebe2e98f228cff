"""The parts of a Temporal pool. Only these modules and `pools.temporal` need the extra `fleet`."""
