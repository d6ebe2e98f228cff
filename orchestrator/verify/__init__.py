"""A wheel and expectations in, findings out."""
