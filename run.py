"""The command-line entry point in a checkout: `python run.py game=colors speaker=s1 listener=l2`."""

from refgame.app import main

if __name__ == "__main__":
    main()
