"""What every HTTP wire form shares: reading a body, sending a reply, errors, and the log line."""
