"""The built-in back end, for a CPU or one GPU. It is the only place with torch."""
