"""`python -m pgma`, which is how torchrun starts it."""

from pgma.cli import main

if __name__ == "__main__":
    main()
