"""Where released programs, and their pickles, look for `Vocabulary`."""

from guiderail.vocabulary.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
