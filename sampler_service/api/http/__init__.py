"""What every HTTP wire form shares: reading a body, sending a reply, and the status of an error."""
