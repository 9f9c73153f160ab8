"""Runs a repository's tests on edited source, in confined pytest processes."""
