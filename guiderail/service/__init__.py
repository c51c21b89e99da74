"""What both servers and the clients share: messages, statuses, access, channels, flags and logs."""
