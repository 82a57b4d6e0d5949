"""Shows people what the compiler did: listings, a profile, and the explorer page."""
