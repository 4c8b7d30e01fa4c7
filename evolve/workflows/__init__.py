"""What each command does, between the entry points and the controller.

`dispatch` picks the kind of run. `planning` builds its parts, `first_trials` gathers what it starts
with, and `running` creates its folder and runs it. The other modules each serve one command.
"""
