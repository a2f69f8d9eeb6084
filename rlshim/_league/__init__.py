"""Changes the policies, the mapping and the envs of a live algorithm."""
