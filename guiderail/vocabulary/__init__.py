"""Tokenizers to tokens as bytes, and their trie."""
