"""A support desk: a policy, records behind tools, and callers. The bank is one, and so is yours."""
