"""The default network and its parts, for use in your own `Network`. They need torch, and no Ray."""

from rlshim._models.default_network import DefaultNetwork
from rlshim._models.parts import CNN, LSTM, MLP, CentralCritic, DuelingHead, Encoder

__all__ = ["CNN", "LSTM", "MLP", "CentralCritic", "DefaultNetwork", "DuelingHead", "Encoder"]
