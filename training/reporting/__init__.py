"""What is drawn from a run folder: reports, plots, cards, trackers and uploads."""
