"""Speed and memory, as ratios beside a peer. `python -m benchmarks` runs them all."""
