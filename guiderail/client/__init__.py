"""Clients of the sampler service. They load gRPC, and neither the engine nor torch."""

from guiderail.client.asking.answer import Answer
from guiderail.client.asynchronous import AsyncClient, AsyncStream
from guiderail.client.blocking import Client, Stream
from guiderail.client.requests import Settings
from guiderail.client.results import (
    Alternative,
    Chunk,
    FinishReason,
    Model,
    Overruled,
    Result,
    TokenScore,
    ToolCall,
)

__all__ = [
    "Alternative",
    "Answer",
    "AsyncClient",
    "AsyncStream",
    "Chunk",
    "Client",
    "FinishReason",
    "Model",
    "Overruled",
    "Result",
    "Settings",
    "Stream",
    "TokenScore",
    "ToolCall",
]
