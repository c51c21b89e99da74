"""Cases to expressions. What is written here is a subset of the valid texts, never a superset."""
