import random

from sampler_service.text.stops import StopFilter


def test_any_split_gives_the_text_before_the_first_stop_to_end():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices("ab é🦀", k=12))
        stops = ["".join(rng.choices("ab é🦀", k=rng.randint(2, 3))) for _ in range(rng.randrange(3))]
        ends = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
        stream, rest, sent = StopFilter(stops), text, ""
        while rest:
            size = rng.randint(1, 5)
            sent, rest = sent + stream.push(rest[:size]), rest[size:]
        assert sent + stream.close() == (text[: min(ends)[1]] if ends else text)
        assert stream.has_stopped == bool(ends)
