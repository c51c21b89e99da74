"""An OpenAI-compatible HTTP front on the engine that the gRPC port uses."""
