"""The tensor IR: index algebra, scalar expressions and graphs."""
