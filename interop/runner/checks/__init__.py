"""The rules by which a run is judged.

For the standard cases, what passes here must pass the QUIC Interop Runner. So each check reads the
capture that the real one reads, and shares its blind spots: it often sees only the first packet of
a datagram, and only the first occurrence of a field in a packet.
"""
