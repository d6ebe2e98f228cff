"""Run a job somewhere."""
