"""Reads users' text, table and YAML files, and writes files and output safely."""
