"""Real repositories as tasks: mining, packs, and the confined runner of their tests."""
