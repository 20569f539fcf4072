"""Queue, workers, verification stage and aggregator."""
