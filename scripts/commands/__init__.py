"""What scripts/demo, scripts/test and .ci/run do. The servers they start come from test/rig."""
