"""The Space's entry point. It takes the flags and variables of `sparring serve`."""

import sys

from sparring.cli.main import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
