"""A mask source that needs no indexer and no snapshot."""

from guiderail.compiler import build_automaton
from sampler_service.masks.source import Compiled


class CompilingSource:
    """Compiles in this process, and stores no mask."""

    def __init__(self):
        self.opened = []

    def open(self, constraint):
        self.opened.append(constraint)
        return Compiled(build_automaton(constraint))

    def close(self):
        pass
