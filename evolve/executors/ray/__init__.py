"""Workers on a Ray cluster.

Each rank is an actor (`host`) that holds the rank's resources and runs an ordinary worker process.
Those processes import this package, so it leaves importing Ray to the modules that need it.
"""
