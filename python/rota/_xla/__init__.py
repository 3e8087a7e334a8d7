"""From StableHLO to steps and machine code.

Some of XLA's settings can be given only in the environment, at start-up. So all of this but
`client` and `child` runs in a child process.
"""
