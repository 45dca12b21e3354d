"""`python -m hmmc` is the `hmmc` command."""

from hmmc.cli.main import main

if __name__ == "__main__":
    main()
