"""The Prometheus metrics of one service process."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from regretless.service.schemas import BanditList

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class ServiceMetrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.ready = Gauge("regretless_ready", "Whether requests are being accepted", registry=registry)
        self.queue_weight = Gauge(
            "regretless_queued", "Decisions and rewards queued for a commit", registry=registry
        )
        self.commit_seconds = Histogram(
            "regretless_commit_seconds", "Transaction duration", buckets=_LATENCY_BUCKETS, registry=registry
        )
        self.request_seconds = Histogram(
            "regretless_request_seconds",
            "Request duration",
            ["operation", "status"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.reward_replies = Counter(
            "regretless_reward_replies",
            "Reward responses sent by this process",
            ["status"],
            registry=registry,
        )
        self._bandit_list = BanditList([])
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the per-bandit metrics, which are totals over all instances."""
        for family_class, field, description in (
            (CounterMetricFamily, "decisions", "Decisions made"),
            (CounterMetricFamily, "rewards", "Rewards accepted"),
            (CounterMetricFamily, "late", "Rewards received after their window closed"),
            (GaugeMetricFamily, "pending", "Decisions whose outcomes are not yet applied"),
            (GaugeMetricFamily, "paused", "Whether the bandit is paused"),
            (GaugeMetricFamily, "warnings", "Health warnings"),
        ):
            metric = family_class(f"regretless_bandit_{field}", description, labels=["bandit"])
            for bandit in self._bandit_list.bandits:
                value = getattr(bandit, field)
                metric.add_metric([bandit.name], len(value) if field == "warnings" else value)
            yield metric
        yield GaugeMetricFamily(
            "regretless_broken_bandits", "Bandits that cannot be served", len(self._bandit_list.broken)
        )

    def render_exposition(self, bandit_list: BanditList) -> bytes:
        """Return all metrics in the Prometheus text format, with per-bandit values from `bandit_list`."""
        self._bandit_list = bandit_list
        return generate_latest(self._registry)
