"""Strings that must be pieces of a request's source, over an automaton that knows no source."""
