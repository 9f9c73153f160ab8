"""Which episodes a run plays, and in what order its roles are trained."""
