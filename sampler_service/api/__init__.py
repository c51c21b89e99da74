"""The wire, to and from one `Request` type and one stream of chunks."""
