"""The HTTP port: its socket, the routes of every wire form, and what happens around each request."""
