"""What every HTTP wire form shares: the port, the routes, the guard, and reading and sending bodies."""
