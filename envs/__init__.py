"""Tasks: pure functions of one episode, which know nothing of networks or search."""
