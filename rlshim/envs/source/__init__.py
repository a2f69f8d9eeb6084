"""How an env is written: its protocol, and how it declares its agents and spaces."""
