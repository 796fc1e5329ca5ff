"""The `fairgpu` command under a memory cap: `python capped.py [LIMIT=N ...] ARGUMENT ...`.

A limit is lowered only where reaching the real one would take minutes.
"""

import resource
import sys

CAP = 2**30

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    from fairgpu.model import limits

    while sys.argv[1].partition("=")[0].isupper():
        name, _, value = sys.argv.pop(1).partition("=")
        assert hasattr(limits, name)
        setattr(limits, name, int(value))

    from fairgpu.cli.main import main

    main()
