"""What a compile must mind in its process: Ctrl-C, forks, the collector, the terminal."""
