"""What the parallel ranks of a serving engine need of any plugin."""

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

import guiderail
from guiderail import Regex, Vocabulary
from guiderail.index.cursor import Cursor
from guiderail.index.mask import unpack
from guiderail.integrations.matcher import Matcher
from harness.services import clean_environment, wait_until

VOCABULARY = Vocabulary.from_tokens([b"a", b"b", None], eos_ids=[2])


class Failing(Cursor):
    __slots__ = ()

    def fill_mask(self, out):
        raise MemoryError


@pytest.mark.parametrize("taken", [[], [0]], ids=["in mid-match", "after a whole match"])
def test_a_rank_with_no_mask_allows_only_a_token_that_every_rank_refuses(taken):
    index = guiderail.compile(Regex("a+"), VOCABULARY)
    broken = index.cursor()
    broken.__class__ = Failing
    ranks = [Matcher(cursor, VOCABULARY, [2]) for cursor in (broken, index.cursor())]
    assert all(rank.take_all(taken) for rank in ranks)
    row = np.zeros(1, np.int32)
    ranks[0].fill(row)
    [only] = unpack(row).tolist()
    assert only not in VOCABULARY.eos_ids and not any(rank.take(only) for rank in ranks)
    for token in range(3):  # The ranks may instead agree on a token from the other's mask.
        assert ranks[0].count_allowed([token]) == ranks[1].count_allowed([token])


RANK = """
import sys
from guiderail import Grammar, Vocabulary
from sampler_service.backends.plugins.masks import open_masks

indexes = open_masks(Vocabulary.from_tokens([b"a", None], eos_ids=[1]))
for line in sys.stdin:
    print(indexes.open(Grammar(f'start: "{line.strip()}"')).min_tokens, flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the socket by which ranks meet")
def test_ranks_share_one_indexer_which_outlives_its_own_death_and_its_keepers(tmp_path):
    def compile_in(ranks, length):
        for rank in ranks:
            print("a" * length, file=rank.stdin, flush=True)
            assert rank.stdout.readline() == f"{length}\n"
        children = [child for rank in ranks for child in psutil.Process(rank.pid).children()]
        return [child for child in children if "indexer_service.main" in child.cmdline()]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = clean_environment(GUIDERAIL_DATA_DIR=str(tmp_path))
    with ExitStack() as stack:
        command = [sys.executable, "-c", RANK]
        ranks = [stack.enter_context(subprocess.Popen(command, env=environment, **pipes)) for _ in range(3)]
        [indexer] = compile_in(ranks, 1)
        [keeper] = [rank for rank in ranks if rank.pid == indexer.ppid()]
        others = [rank for rank in ranks if rank is not keeper]

        indexer.kill()
        wait_until(lambda: indexer.status() == psutil.STATUS_ZOMBIE and indexer.num_threads() == 1)
        assert compile_in(others, 2) == []
        [indexer] = compile_in(ranks, 3)

        keeper.kill()
        wait_until(lambda: not indexer.is_running() or indexer.status() == psutil.STATUS_ZOMBIE)
        assert len(compile_in(others, 4)) == 1
