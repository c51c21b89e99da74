"""The sampler's Prometheus metrics."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 120)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)

MASKS = Counter(
    "guiderail_sampler_masks", "Masks: fetched in bulk; and steps' own, cache or computed.", ["source"]
)
INDEX_OPENS = Counter("guiderail_sampler_index_opens", "Constraints asked for: hit or miss.", ["result"])
INDEX_BYTES = Gauge("guiderail_sampler_index_bytes", "Memory that the open indexes hold.")


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"guiderail_sampler_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"guiderail_sampler_{name}", meaning, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(f"guiderail_sampler_{name}", meaning, buckets=buckets, registry=registry)

        self.requests = counter("requests", "Requests: ok, refused, cancelled or failed.", "outcome")
        self.tokens = counter("tokens", "Tokens: fed to the model, cached, drawn or forced.", "kind")
        self.restricted_draws = counter("restricted_draws", "Steps that ran the head for a few tokens only.")
        self.searches = counter("searches", "Searches for a label, or for a value that the mask overruled.")
        self.overruled = counter("overruled_values", "Values that replies listed as overruled.")
        self.late_masks = counter("late_masks", "Tokens put off because their mask was slow.")
        self.queue_depth = gauge("queue_depth", "Samples that wait for a compile or for a row.")
        self.running = gauge("running", "Sequences that hold a row of the batch.")
        self.kv_cache_bytes = gauge("kv_cache_bytes", "Memory that holds keys and values.")
        self.batch_size = histogram("batch_size", "Sequences in a forward pass.", _ROWS)
        self.step_seconds = histogram("step_seconds", "Time for one step of the batch.")
        self.first_token_seconds = histogram("first_token_seconds", "From arrival to the first chunk.")
        self.token_gap_seconds = histogram("token_gap_seconds", "Between one request's chunks.")
        self.request_seconds = histogram("request_seconds", "From arrival to the last chunk.")
