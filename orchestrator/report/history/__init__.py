"""What reports remember of earlier nights."""
