"""The page at `/`, on which to try a constraint in a browser. It is one more client of OpenAI's API."""
