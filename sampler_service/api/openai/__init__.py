"""An OpenAI-compatible HTTP front on the sampler that the gRPC port uses."""
