"""How the import alone takes effect. This is the only package that reads call frames.

RLlib calls what the user's creator returned, and the user's callbacks expect that same object. So
it stays in place, and is given a subclass that answers RLlib from the adapter.

- `detect` finds the first moment at which RLlib touches an env, and what RLlib holds.
- `wrap` puts the adapter in front of that.
- `interception` is the subclass.
"""
