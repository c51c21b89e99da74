"""A sampler whose back end has no model. It wants to write whatever its prompt has between « and »."""

import re
import sys
from concurrent.futures import Future

from guiderail import Vocabulary
from guiderail.index.mask import unpack
from sampler_service.core.backend import Model
from sampler_service.guidance.guide import Guide
from sampler_service.main import main
from sampler_service.text.transcript import Transcript

# Older transformers imports torch with its tokenizers, if it can find it. It looks only once.
assert "torch" not in sys.modules
sys.modules["torch"] = None
from transformers import PreTrainedTokenizerFast  # noqa: E402

del sys.modules["torch"]


class ScriptedBackend:
    waiting = 0

    def __init__(self, settings, limits, metrics):
        vocabulary = Vocabulary.from_pretrained(settings.model)
        self.failure = Future()
        self.model = Model(
            name=settings.model,
            tokenizer=PreTrainedTokenizerFast.from_pretrained(settings.model),
            vocabulary=vocabulary,
            input_size=len(vocabulary),
            context_length=limits.max_context,
            device="none",
            dtype="none",
        )

    def start(self, prepared, stream):
        assert "torch" not in sys.modules
        [script] = re.findall("«(.*)»", prepared.vocabulary.decode(prepared.prompt).decode(), re.DOTALL)
        if script == "die":
            self.failure.set_result(RuntimeError("the script said so"))
        elif script != "hang":
            for number in range(prepared.request.n):
                self._write(script.encode(), prepared, Transcript(prepared, number), stream)

    def close(self):
        assert "torch" not in sys.modules

    def _write(self, script, prepared, transcript, stream):
        guide, vocabulary = Guide(prepared, transcript), prepared.vocabulary
        tokens = guide.move()
        while not (guide.is_done or stream.is_closed):
            allowed = unpack(guide.mask)
            wanted = prepared.encode(script.removeprefix(vocabulary.decode(tokens)))[:1]
            token = next(
                (each for each in [*wanted, *vocabulary.eos_ids] if each in allowed), int(allowed[0])
            )
            stream.send(transcript.flush())
            tokens += guide.take(token) + guide.move()
        stream.send(transcript.flush())


if __name__ == "__main__":
    sys.exit(main(load_backend=ScriptedBackend))
