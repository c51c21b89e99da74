"""The engines that run a model, each a `Backend`."""
