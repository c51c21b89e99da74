"""The built-in back end, for a laptop, a CPU host or one machine's GPUs."""
