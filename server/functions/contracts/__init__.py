"""Works out on which inputs, and how exactly, a function must be matched."""
