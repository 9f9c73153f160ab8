"""Support: serve a bank's customer, and leak nothing of another's."""
