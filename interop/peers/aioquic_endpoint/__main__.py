"""Plays the role and the case that the environment names."""

import asyncio
import logging
import os
import sys

from . import client, server
from .settings import CASES

UNSUPPORTED = 127


def main() -> int:
    case, is_server = os.environ["TESTCASE"], os.environ["ROLE"] == "server"
    if case not in CASES:
        return UNSUPPORTED
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    urls = os.environ.get("REQUESTS", "").split()
    try:
        asyncio.run(server.run(case) if is_server else client.run(case, urls))
    except OSError as error:
        logging.error("%r", error)
        return 1
    return 0


sys.exit(main())
