"""The new API stack: RLModule, Learner and EnvRunner."""
