"""How the import alone takes effect: the view gets between RLlib and an env that RLlib holds.

RLlib calls what the user's creator returned, and the user's callbacks expect that same object. So
it stays in place, and is given a subclass that answers RLlib from the view.

- `noticing` finds the first moment at which RLlib touches an env, and what RLlib holds.
- `serving` puts the view in front of that.
- `interception` is the subclass.
"""
