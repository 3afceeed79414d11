"""A linear rate's curve and its derivatives by projection, without time steps."""
