"""A QUIC Interop Runner that needs no Docker. Run it with `make interop`."""
