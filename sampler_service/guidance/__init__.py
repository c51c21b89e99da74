"""What a sample may write next: its cursor, budget, jumps and drafts. No threads and no tensors."""
