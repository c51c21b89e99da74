"""One pass of the untouched model, watched from inside. The shortcuts are checked against it."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel


class Probe:
    """What the model made of some tokens.

    Attributes:
        logits: The model's own, as [tokens, width].
        states: The last hidden states that its body returned, if it has a body of the usual kind.
        head: What its output head was given, and what that returned.
    """

    def __init__(self, network: PreTrainedModel, tokens: list[int]) -> None:
        self.states: Tensor | None = None
        self.head: tuple[Tensor, Tensor] | None = None
        untyped: Any = network
        head = untyped.get_output_embeddings()

        def see_body(module: nn.Module, inputs: Any, output: Any) -> None:
            states = getattr(output, "last_hidden_state", None)
            self.states = None if states is None else states.clone()  # the model may change it in place

        def see_head(module: nn.Module, inputs: Any, output: Tensor) -> None:
            self.head = inputs[0].clone(), output.clone()

        with ExitStack() as hooks:
            # Some models, such as OPT, go past their body to the decoder inside it.
            for body in {network.base_model, untyped.get_decoder()} - {network}:
                hooks.enter_context(body.register_forward_hook(see_body))
            if type(head) is nn.Linear:
                hooks.enter_context(head.register_forward_hook(see_head))
            line = torch.tensor([tokens], device=network.device)
            self.logits: Tensor = network(input_ids=line, use_cache=False).logits[0]
