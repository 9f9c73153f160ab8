"""The parts that tabs are made of. They know no game."""
