"""Our strategies inside other frameworks. Each module imports its own framework."""
