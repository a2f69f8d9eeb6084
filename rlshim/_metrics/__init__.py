"""What training reports: callbacks, the recording of episodes, and `metrics`."""
