"""Follows a whole text through an index, for tests and benchmarks that compare verdicts."""

from guiderail import TokenError


def accepts(index, token_ids, max_tokens=None):
    """Return whether a cursor takes every token, and the text is then a whole match."""
    cursor = index.cursor(max_tokens)
    try:
        for token_id in token_ids:
            cursor.advance(token_id)
    except TokenError:
        return False
    return cursor.is_complete
