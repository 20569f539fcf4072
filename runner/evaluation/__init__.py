"""From settings to finished runs: planning, shared services and the engine."""
