"""The code that runs inside the jail, under the repository's own Python (3.10 or later).

It imports only the standard library and pytest.
"""
