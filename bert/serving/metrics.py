"""What `/metrics` shows, under text-embeddings-inference's names."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self, unanswered: Callable[[], float]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("te_queue_size", "Unanswered requests", registry=registry).set_function(unanswered)
        # These only rise, but a Counter would add _total to its name.
        self.requests = Gauge("te_request_count", "Requests to the model", registry=registry)
        self.successes = Gauge("te_request_success", "Those answered", registry=registry)
        self.failures = Gauge("te_request_failure", "Others, by status", ["err"], registry=registry)
        self.seconds = Histogram("te_request_duration", "Seconds to an answer", registry=registry)
        self.batch_sizes = Histogram(
            "te_batch_next_size",
            "Inputs in a batch",
            buckets=[2**power for power in range(12)],
            registry=registry,
        )
