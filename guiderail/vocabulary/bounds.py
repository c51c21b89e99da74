"""How large a vocabulary may be."""

MAX_SIZE = 1 << 23  # tokens
MAX_TOKEN_BYTES = 4096
