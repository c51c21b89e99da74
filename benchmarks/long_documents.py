"""How many of a document's people `ask` finds when it reads the document in pieces, and when it is one piece.

    guiderail serve --max-context 1024 &
    python -m benchmarks.long_documents --address 127.0.0.1:50051

The document is made up. It introduces 120 people, a few to a paragraph, among paragraphs that name nobody.
The baseline asks about parts of it that are short enough to be read whole, and that do not overlap.
"""

import argparse
import random
import time
from collections import Counter

from pydantic import BaseModel

from guiderail import Client, Quote

FIRST = """Amara Bruno Chiara Dmitri Elif Farid Greta Hiro Ines Jonas Kavya Lars Mirela Nadia Oscar Priya
    Quentin Rosa Samir Tova""".split()  # noqa: SIM905
LAST = """Abara Bergstrom Castillo Dubois Eriksen Fontaine Gallo Haddad Ivanov Jansen Kowalski Lindqvist
    Moreau Nakamura Okafor Petrov Quinn Rossi Schneider Tanaka Ueda Varga Weber Yilmaz""".split()  # noqa: SIM905
CITIES = ["Lisbon", "Oslo", "Nairobi", "Lima", "Osaka", "Dublin", "Quebec", "Perth", "Vienna", "Cairo"]
SENTENCES = [
    "{name} came from {city} to speak about the repair of old bridges.",
    "A report on the cost of clean water was given by {name}, who works in {city}.",
    "After the break, {name} of {city} asked how the new budget would be shared.",
    "The delegate from {city}, {name}, proposed that the vote be put off until spring.",
    "{name}, an engineer based in {city}, showed photographs of the finished harbour wall.",
    "Nobody objected when {name} from {city} offered to host the next meeting.",
]
FILLER = [
    "The hall was warm, and the windows had to be opened twice during the session.",
    "Coffee was served in the corridor, where the posters stayed up all week.",
    "The minutes of the last meeting were accepted without any change.",
    "A short film about flood defences was shown, but the sound failed halfway through.",
    "Several questions were left for the written report, as time had run out.",
    "The committee agreed that travel costs should be claimed within thirty days.",
]


class Person(BaseModel):
    name: Quote
    city: Quote


def document(people, seed=0):
    """Return the paragraphs, and each person's city by name, in the document's order."""
    rng = random.Random(seed)
    names = rng.sample([f"{first} {last}" for first in FIRST for last in LAST], people)
    cities, paragraphs = {name: rng.choice(CITIES) for name in names}, []
    while names:
        count = rng.choice([0, 2, 3, 4, 5])
        sentences = [rng.choice(SENTENCES).format(name=name, city=cities[name]) for name in names[:count]]
        paragraphs.append(" ".join(sentences + rng.sample(FILLER, 1 if count else 4)))
        del names[:count]
    return paragraphs, cities


def parts_of(paragraphs, size):
    parts = [paragraphs[0]]
    for paragraph in paragraphs[1:]:
        if len(parts[-1]) + len(paragraph) + 2 <= size:
            parts[-1] += f"\n\n{paragraph}"
        else:
            parts.append(paragraph)
    return parts


def read(client, texts, wanted, **settings):
    """Return the items of all the texts in one list, and the answers. A text that fails gives no items."""
    prompts = [f"List the people in this text.\n\n{text}" for text in texts]
    if wanted == list[Person]:
        settings["quote_from"] = texts
    else:
        settings["source"] = texts
    answers = client.ask_many(prompts, wanted, detailed=True, **settings)
    for error in (each for each in answers if isinstance(each, Exception)):
        print("failed:", error)
    answers = [each for each in answers if not isinstance(each, Exception)]
    return [item for answer in answers for item in answer.value], answers


def score(items, cities):
    names = [getattr(item, "name", item) for item in items]
    counts = Counter(name for name in names if name in cities)
    return {
        "found": len(counts),
        "twice": sum(count > 1 for count in counts.values()),
        "right city": len(
            {
                each.name
                for each in items
                if cities.get(getattr(each, "name", "")) == getattr(each, "city", "")
            }
        ),
        "not a person": sum(name not in cities for name in names),
        "in order": [*counts] == [name for name in cities if name in counts],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", default="127.0.0.1:50051")
    parser.add_argument("--people", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--types", nargs="+", choices=["records", "names"], default=["records", "names"])
    parser.add_argument(
        "--ways", nargs="+", choices=["pieces", "parts", "whole"], default=["pieces", "parts"]
    )
    parser.add_argument("--piece-size", type=int, help="for the way `pieces`")
    parser.add_argument("--part-size", type=int, default=1000, help="characters in each text of the baseline")
    parser.add_argument("--show", action="store_true", help="print the items")
    args = parser.parse_args()
    paragraphs, cities = document(args.people, args.seed)
    text = "\n\n".join(paragraphs)
    ways = {
        "pieces": ([text], {"piece_size": args.piece_size}),
        "parts": (parts_of(paragraphs, args.part_size), {}),
        "whole": ([text], {"piece_size": len(text)}),
    }
    with Client(args.address, timeout=3600) as client:
        model = client.model(wait=True)
        print(f"{model.name}, context {model.context_length}; {len(text)} characters, {len(cities)} people")
        for kind in args.types:
            for way in args.ways:
                (texts, settings), start = ways[way], time.monotonic()
                items, answers = read(
                    client, texts, list[Person] if kind == "records" else list[str], **settings
                )
                pieces = sum(len(each.pieces) or 1 for each in answers)
                print(
                    kind,
                    way,
                    score(items, cities),
                    f"{pieces} pieces, {time.monotonic() - start:.0f} s",
                    flush=True,
                )
                if args.show:
                    print(*map(repr, items), sep="; ")


if __name__ == "__main__":
    main()
