"""An episode in the page: its players, its replay, its board and its links."""
