"""Migrate: a lead and an auditor replace an SDK that has been cut off."""
