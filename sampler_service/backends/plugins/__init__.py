"""What runs inside another serving engine's processes when guiderail is chosen for its masks."""
