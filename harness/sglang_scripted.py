"""SGLang's own handling of grammars, around a model that samples at random and drafts random trees.

SGLang's speculation needs compiled kernels, which `harness.sglang_environment` lacks. So this plays its
scheduler, and calls what that calls: the real manager, requests, masks for a step or a tree, and rules for
finishing.
"""

from array import array
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.hf_transformers import get_tokenizer
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components.batch_result_processor import SchedulerBatchResultProcessor
from sglang.srt.managers.scheduler_components.request_list import IndexedReqList, ListKind, move
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.sampling.grammar_mask import build_grammar_mask, build_verify_grammar_mask
from sglang.srt.sampling.host_verify_tree import HostVerifyTree
from sglang.srt.sampling.sampling_params import SamplingParams


@contextmanager
def scripted_sglang(model, **flags):
    """Yield a `Scripted` for a tokenizer's folder. `flags` are the server's."""
    load_plugins()
    flags = {"grammar_backend": "guiderail", "device": "cpu", "tokenizer_path": model} | flags
    with (
        get_context().override_server_args(**flags) as server_args,
        get_parallel().override(tp_rank=0, pp_rank=0),
    ):
        yield Scripted(server_args, get_tokenizer(model))


class Scripted:
    def __init__(self, server_args, tokenizer):
        self.tokenizer, self._size = tokenizer, len(tokenizer)
        self._eos_ids = {tokenizer.eos_token_id}
        self._manager = GrammarManager(
            SimpleNamespace(
                server_args=server_args,
                tokenizer=tokenizer,
                model_config=SimpleNamespace(
                    vocab_size=self._size, hf_eos_token_id=self._eos_ids, think_end_ids=None
                ),
                dp_tp_group=SimpleNamespace(world_size=1, first_rank=0, is_first_rank=True),
                dp_tp_cpu_group=None,
                pp_group=None,
            )
        )

    def admit(self, reasons=False, **sampling):
        """Return a request once it has left the grammar queue. If it was refused, `to_finish` says why."""
        parameters = SamplingParams(**sampling)
        parameters.normalize(self.tokenizer)
        parameters.verify(self._size)
        req = Req(
            "id", "", array("q", [1]), parameters, require_reasoning=reasons, eos_token_ids=self._eos_ids
        )
        req.tokenizer = self.tokenizer
        self._manager.process_req_with_grammar(req)
        while self._manager.has_waiting_grammars():
            move(self._manager.get_ready_grammar_requests(), IndexedReqList(ListKind.WAITING, abort=None))
        return req

    def finish(self, req, rng, likely=(), nodes=1):
        """Generate to the end, and return the finish reason and the text.

        Args:
            likely: Tokens that the model and its drafts favour.
            nodes: The size of each step's tree of drafts, with its root. With 1, there is no speculation.
        """
        while not req.finished():
            tokens = self._verify(req, rng, likely, nodes) if nodes > 1 and req.output_ids else None
            if tokens is None:
                mask = build_grammar_mask([req.grammar], vocab_size=self._size, device="cpu")
                tokens = [_sample(self._allowed(mask)[0], rng, likely)]
            kept, _ = SchedulerBatchResultProcessor._accept_grammar_tokens(None, req, tokens)
            req.output_ids.extend(kept)
            req.update_finish_state(len(kept))
        reason = req.finished_reason.to_json()["type"]
        output = list(req.output_ids[: req.finished_len])
        return reason, self.tokenizer.decode(output[:-1] if reason == "stop" else output)

    def _allowed(self, mask):
        logits = torch.zeros(len(mask.vocab_mask), self._size)
        mask.apply(logits)
        return logits.isfinite().numpy()

    def _verify(self, req, rng, likely, nodes):
        """Draft a tree, and return the path through it that the model takes, with one more token."""
        first_child, next_sibling, children = [-1] * nodes, [-1] * nodes, [{} for _ in range(nodes)]
        tokens = [
            req.output_ids[-1],
            *rng.choices([*likely, rng.randrange(self._size)], k=nodes - 1),
        ]
        for node in range(1, nodes):
            parent = rng.randrange(max(node - 2, 0), node)
            first_child[parent], next_sibling[node] = node, first_child[parent]
            children[parent][tokens[node]] = node
        tree = HostVerifyTree.from_host(
            *(torch.tensor([each]) for each in (first_child, next_sibling, tokens))
        )
        mask = build_verify_grammar_mask(
            grammars=[req.grammar], tree=tree, vocab_size=self._size, device="cpu"
        )
        allowed, node, path = self._allowed(mask), 0, []
        while node is not None:
            path.append(
                _sample(allowed[node], rng, [*children[node], *children[node], *likely[:3]] or likely)
            )
            node = children[node].get(path[-1])
        return path


def _sample(allowed, rng, likely):
    favoured = [token for token in likely if allowed[token]]
    return int(rng.choice(favoured if favoured and rng.random() < 0.8 else allowed.nonzero()[0]))
