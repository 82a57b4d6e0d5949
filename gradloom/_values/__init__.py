"""What callers pass in: arrays, numbers, attributes, and trees of them."""
