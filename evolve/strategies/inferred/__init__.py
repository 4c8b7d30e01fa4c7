"""Lets strategies search a space that is only known from the params that trials have asked for."""
