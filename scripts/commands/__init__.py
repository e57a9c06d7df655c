"""What the commands in scripts/ and .ci/run do. The servers they start come from test/rig."""
