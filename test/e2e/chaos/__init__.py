"""The machinery of test_chaos.py: a workload, kills, a probe of recovery, and the comparison."""
