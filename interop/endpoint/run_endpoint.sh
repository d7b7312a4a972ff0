#!/usr/bin/env bash
# The image's entry point. The simulator's base image has the two other scripts at its root.
set -euo pipefail

root=${ENDPOINT_ROOT-}

"$root/setup.sh"

# Before the wait, so that an unknown case gets its 127 at once.
hqrt-interop --check-case

if [ "${ROLE-}" = client ]; then
    "$root/wait-for-it.sh" sim:57832 -s -t 30 || {
        echo "run_endpoint.sh: the simulator did not start within 30 s" >&2
        exit 1
    }
fi

# The program takes the shell's place, so that SIGTERM reaches it.
exec hqrt-interop
