"""`python -m pgma`, which is how torchrun starts it."""

from pgma.cli import run

if __name__ == "__main__":
    run()
