"""Reads users' tasks from Python files, files of rows and Hub datasets."""
