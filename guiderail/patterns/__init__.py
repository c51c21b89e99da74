"""Regex syntax in each dialect that guiderail reads: Python's, Lark's, xgrammar's, Rust's and ECMA-262's.

Every front end reads patterns, and `constraints` rewrites those of a Pydantic class, so this lies below both.
"""
