"""What writes the replies: a local model, a chat endpoint or a built-in player."""
