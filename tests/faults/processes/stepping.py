"""`python stepping.py LINK ARGUMENTS` is `fairgpu ARGUMENTS` on a wall clock of its own.

That clock, which its supervisors share, is ahead by as many seconds as the symbolic link says.
"""

import sys

from fairgpu.backends.local import launcher
from fairgpu.cli.main import main

SETTING = f"""
import os, time
def stepped(real=time.time_ns):
    return real() + int(os.readlink({sys.argv.pop(1)!r})) * 10**9
time.time_ns, time.time = stepped, lambda: stepped() / 10**9
"""

exec(SETTING, {})
launcher._PROGRAM = SETTING + launcher._PROGRAM
main()
