"""Sparring as other people's trainers and evaluators expect it."""
