"""Configs, callbacks, metrics, acting and Tune."""
