"""Find versions that install together on one machine, or prove what blocks them."""
