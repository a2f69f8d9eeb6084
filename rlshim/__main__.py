"""`python -m rlshim`."""

from rlshim._cli.command import main

raise SystemExit(main())
