"""What the compiler is tested against: an interpreter, and programs to run both on."""
