"""The old API stack: Policy and RolloutWorker."""
