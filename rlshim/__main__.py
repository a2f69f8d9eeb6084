"""`python -m rlshim`."""

from rlshim.tooling.cli import main

raise SystemExit(main())
