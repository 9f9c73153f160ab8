"""The games' released names, from when debug read a reply with code of its own."""

from sparring.server.games.submissions import edited_program

program_from = edited_program
