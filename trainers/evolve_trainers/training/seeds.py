"""Deriving the seeds of a trial's steps, epochs and folds from the trial's own."""


def mix(seed: int, number: int) -> int:
    """Derive a different seed for each number. torch's CPU generator reads only 32 bits."""
    return (seed + (number + 1) * 0x9E3779B1) % (1 << 32)
