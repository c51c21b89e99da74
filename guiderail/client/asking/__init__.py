"""What `ask` adds to `generate`: from a type to a request, and from the reply to a value."""
