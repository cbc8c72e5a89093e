"""`python -m edgedenoise`, which is also how torchrun starts training."""

from edgedenoise.cli import main

if __name__ == "__main__":
    main()
