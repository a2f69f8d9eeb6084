"""Plays whole episodes in this process, to evaluate a policy or to record one."""
