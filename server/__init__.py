"""The Space: games, the sandbox that grades them, their routes and the UI."""
