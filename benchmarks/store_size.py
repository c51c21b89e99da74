"""How much disk σ takes for the regex workload, against one packed mask per stored state.

    python -m benchmarks.store_size [--model M] [--fill-states N]

Every regex but `blowup` is filled into one store, as by `--fill-states`. The sizes are of real files.
The vocabulary's own record is stored once however many constraints there are, so each size is given with
it and without it (less the size of a file that holds it alone).
"""

import argparse
import tempfile
from pathlib import Path

import guiderail
from harness.store_size import measure


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--fill-states", type=int, default=10_000)
    args = parser.parse_args()
    vocabulary = guiderail.Vocabulary.from_pretrained(args.model)
    with tempfile.TemporaryDirectory() as folder:
        states, masks, sizes = measure(vocabulary, Path(folder), args.fill_states)
    total, packed = sum(count for count, _ in states.values()), (len(vocabulary) + 31) // 32 * 4
    print(
        ", ".join(
            f"{name} {count:,}{'' if whole else ' (cut off)'}" for name, (count, whole) in states.items()
        )
    )
    print(f"{total:,} states share {masks:,} masks; one packed mask is {packed:,} bytes\n")
    print("| file | vocabulary's record | bytes | per state | of a packed mask |\n|---|---|---|---|---|")
    for file, pair in sizes.items():
        for counted, size in zip(("counted", "not counted"), pair, strict=True):
            print(f"| {file} | {counted} | {size:,} | {size / total:.0f} | {size / total / packed:.1%} |")


if __name__ == "__main__":
    main()
