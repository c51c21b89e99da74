"""From a request to tokens, and from tokens to what the caller is told."""
