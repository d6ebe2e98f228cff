"""What every report says about a night: each job's condition, and the causes."""
