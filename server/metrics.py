"""What `/metrics` tells Prometheus."""

import os

from fastapi import Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

# Set for workers before they start. Each then keeps its figures in that folder, for all to read.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

CONNECTIONS = Gauge("sparring_connections", "Open websockets", multiprocess_mode="livesum")
EPISODES = Counter("sparring_episodes", "Episodes ended over a websocket", ["game", "outcome"])
REFUSALS = Counter("sparring_refusals", "Requests refused at a limit, or for the token", ["reason"])
SECONDS = Histogram(
    "sparring_call_seconds",
    "The time of a reset or a step, with its wait for a turn",
    ["game", "call"],
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)


def page() -> Response:
    registry = REGISTRY
    if SHARED_FOLDER in os.environ:
        registry = CollectorRegistry()
        MultiProcessCollector(registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
