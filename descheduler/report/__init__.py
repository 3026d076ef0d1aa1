"""Plans, explanations and capacity, as a table, JSON or HTML."""
