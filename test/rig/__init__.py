"""Real, throwaway servers for the tests and the demo.

Only `judge`, `session` and `database` need packages from PyPI; the rest runs on the standard
library, so that it can do the set-up.
"""
