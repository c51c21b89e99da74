"""The forward pass: a loaded model, fitted with the fastest parts that give its own logits."""
