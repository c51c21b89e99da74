"""Anthropic's Messages API, as one more wire form of the sampler's `Request`."""
