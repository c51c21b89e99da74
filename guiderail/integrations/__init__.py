"""guiderail inside other libraries' generation loops."""
