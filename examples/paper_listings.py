"""Run the three listings of section 3.1 of Willard and Louf's paper, guided beside unguided.

python examples/paper_listings.py --model openai-community/gpt2
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from guiderail import Client, Regex

MAX_TOKENS = 30
LISTINGS = [
    ("Is 1+1=2? ", r"\s*([Yy]es|[Nn]o|[Nn]ever|[Aa]lways)"),
    ("In what year was Noam Chomsky born?\n", r"\s*19[0-9]{2}"),
    (
        "What is the IP address of the Google DNS servers? ",
        r"((25[0-5]|2[0-4]\d|[01]?\d\d?)\.){3}(25[0-5]|2[0-4]\d|[01]?\d\d?)",
    ),
]


@contextmanager
def serving(model: str) -> Iterator[str]:
    """Run `guiderail serve` for the length of the block, and give its address."""
    command = [sys.executable, "-m", "guiderail.cli", "serve", "--json", "--port=0", "--log-level=warning"]
    flags = [f"--model={model}", f"--parent-pid={os.getpid()}"]
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE) as services:
        try:
            assert services.stdout is not None
            announcement = json.loads(services.stdout.readline() or "{}")
            if "address" not in announcement:
                sys.exit(services.wait())  # it has said why
            yield announcement["address"]
        finally:
            services.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--model", default="openai-community/gpt2-medium", help="default: the paper's")
    where.add_argument("--address", help="use a sampler that is running already")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    services = nullcontext(args.address) if args.address else serving(args.model)
    with services as address, Client(address) as client:
        for prompt, pattern in LISTINGS:
            unguided = client.generate(prompt, max_tokens=MAX_TOKENS, seed=args.seed)
            guided = client.generate(
                prompt, Regex(pattern), max_tokens=MAX_TOKENS, finish_in_budget=True, seed=args.seed
            )
            print(f"prompt:   {prompt!r}\nregex:    {pattern}")
            print(f"unguided: {unguided.text!r}\nguided:   {guided.text!r}\n")


if __name__ == "__main__":
    main()
