"""A request, its events, its admission, and the `Backend` that runs it. It imports no other folder."""
