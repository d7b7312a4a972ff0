"""The rules of our further cases. H-numbers are those of docs/protocol.md."""

from runner import tls, tshark
from runner.capture import Kind, Packet, packets_in
from runner.checks import basics
from runner.evidence import Check, Evidence, Failed, require
from runner.topology import REPLAY_PORT, Side

MODE_KEM, MODE_INHERIT = 1, 2
INSUFFICIENT_SECURITY, MISSING_EXTENSION = 71, 109
ML_DSA_65 = 0x0905
# QUIC's error code for a TLS alert is this much above the alert's number.
_CRYPTO_ERROR = 0x100


def _mode(server_hello: Packet) -> int | None:
    # tshark gives the data of the extensions that it does not know, and here there is one.
    body = server_hello.first("tls.handshake.extension.data")
    return int(body[:2], 16) if body and tls.offers(server_hello, tls.HQRT) else None


def _first(packets: list[Packet], what: str) -> Packet:
    if not packets:
        raise Failed(f"there is no readable {what}")
    return packets[0]


def _resuming_hello(evidence: Evidence) -> Packet:
    hellos = [sent for sent in tls.client_hellos(evidence.at_client) if tls.offers(sent, tls.PSK)]
    return _first(hellos, "ClientHello with a ticket")


def _last_server_hello(evidence: Evidence) -> Packet:
    return _first(tls.server_hellos(evidence.at_client)[::-1], "ServerHello")


def split_client_hello(evidence: Evidence) -> None:
    hello = _first(tls.client_hellos(evidence.at_client), "ClientHello")
    require(not tls.fits_one_datagram(hello, evidence.at_client), "the ClientHello is one datagram")
    has_hybrid_share = tls.X25519MLKEM768 in hello.numbers(tls.KEY_SHARE)
    require(has_hybrid_share, "the ClientHello has no X25519MLKEM768 share")


def compact_hello(evidence: Evidence) -> None:
    """H10."""
    hello = _resuming_hello(evidence)
    require(tls.offers(hello, tls.HQRT), "the second ClientHello lacks the hqrt extension")
    shares = hello.numbers(tls.KEY_SHARE)
    require(shares == [tls.X25519], "the second ClientHello has other shares than X25519")
    is_compact = tls.fits_one_datagram(hello, evidence.at_client)
    require(is_compact, "the second ClientHello takes several datagrams")
    evidence.facts["compact_hello_bytes"] = (hello.number("tls.handshake.length") or 0) + 4


def kem_then_inherit(evidence: Evidence) -> None:
    """H11."""
    first = _first(tls.server_hellos(evidence.at_client), "ServerHello")
    require(_mode(first) == MODE_KEM, "the first ServerHello is not in mode kem")
    second = _last_server_hello(evidence)
    require(_mode(second) == MODE_INHERIT, "the second ServerHello is not in mode inherit")
    require(tls.offers(second, tls.PSK), "the second ServerHello does not accept the ticket")


def early_data_accepted(evidence: Evidence) -> None:
    connections = evidence.at_client.packets(Side.SERVER, Kind.HANDSHAKE)
    require(tls.accepts_early_data(connections), "the server accepted no early data")


def full_handshake_after_retry_request(evidence: Evidence) -> None:
    """H13: a server without the ticket's key asks for a hybrid share, and starts afresh."""
    initials = tls.last_connection(evidence.at_client, Kind.INITIAL)
    require(any(map(tls.is_retry_request, initials)), "the server sent no HelloRetryRequest")
    hello = _last_server_hello(evidence)
    require(not tls.offers(hello, tls.PSK), "the server resumed")
    is_hybrid = _mode(hello) == MODE_KEM and hello.number(tls.KEY_SHARE) == tls.X25519MLKEM768
    require(is_hybrid, "the second handshake is not in mode kem with X25519MLKEM768")
    packets = tls.last_connection(evidence.at_client, Kind.HANDSHAKE)
    has_certificate = any(packet.has(tls.CERTIFICATES) for packet in packets)
    require(has_certificate, "the second handshake has no Certificate")


def replay_refused(evidence: Evidence) -> None:
    """H16. The copy shares its random and IDs with the original, so it is read on its own."""
    keys = evidence.key_log_of(Side.SERVER)
    require(keys, "the server wrote no key log, and only it has the keys of its answer")
    # Of two secrets under one label and random, tshark takes the later.
    only_the_copy = f"udp.port == {REPLAY_PORT} && !icmp"
    replay = tshark.read_part(evidence.pcap(Side.SERVER), keys, only_the_copy)
    require(replay.packets(Side.CLIENT, Kind.ZERO_RTT), "no 0-RTT flight was replayed")
    handshake = replay.packets(Side.SERVER, Kind.HANDSHAKE)
    # A server that no longer resumes the ticket may need another key share, which ends its answer.
    retry_requests = filter(tls.is_retry_request, replay.packets(Side.SERVER, Kind.INITIAL))
    answers = [*tls.completing(tls.ENCRYPTED_EXTENSIONS, handshake), *retry_requests]
    _first(answers, "answer to the replay")
    require(not tls.accepts_early_data(handshake), "the server accepted the early data twice")
    for packet in replay.short_packets(Side.SERVER):
        require(packet.has("quic.frame_type"), "an answer to the replay cannot be decrypted")
        require(not packet.has("quic.stream.stream_id"), "the replay was sent stream data")


def ml_dsa_chain(evidence: Evidence) -> None:
    packets = evidence.at_client.packets(Side.SERVER, Kind.HANDSHAKE)
    signed = _first(tls.completing(tls.CERTIFICATE_VERIFY, packets), "CertificateVerify")
    is_ml_dsa = signed.number("tls.handshake.sig_hash_alg") == ML_DSA_65
    require(is_ml_dsa, "the server did not sign with ML-DSA-65")
    sizes = [size for sent in packets for size in sent.numbers("tls.handshake.certificate_length")]
    require(len(sizes) == 2, f"certificates in the chain: {len(sizes)}, and not 2")
    evidence.facts["chain_bytes"] = sum(sizes)


def policy(name: str) -> Check:
    """H8, for hqrt under that policy and a peer without HQRT."""

    def check(evidence: Evidence) -> None:
        ours = Side.CLIENT if evidence.client.name == "hqrt" else Side.SERVER
        peer = evidence.server if ours is Side.CLIENT else evidence.client
        if ours is Side.CLIENT:
            hello = _first(tls.client_hellos(evidence.at_client), "ClientHello")
            is_offered = tls.offers(hello, tls.HQRT)
            reason = f"the client {'sent' if is_offered else 'left out'} the hqrt extension"
            require(is_offered == (name != "off"), reason)
        if name == "require":
            _refused(evidence, ours, MISSING_EXTENSION)
        elif name == "require-pq" and not peer.post_quantum:
            _refused(evidence, ours, INSUFFICIENT_SECURITY)
        else:
            _served_without_hqrt(evidence)

    return check


def _served_without_hqrt(evidence: Evidence) -> None:
    basics.clean_exit(evidence)
    basics.files(evidence)
    basics.handshakes(1)(evidence)
    basics.post_quantum_if_both_can(evidence)
    require(not tls.offers(_last_server_hello(evidence), tls.HQRT), "the server answered in HQRT")
    evidence.facts["peer"] = "served"


def _refused(evidence: Evidence, ours: Side, alert: int) -> None:
    outcome = evidence.outcome
    require(outcome.trouble is None, outcome.trouble or "")
    # Some clients make a file before they ask for it.
    saved = sum(path.stat().st_size for path in (evidence.folder / "downloads").iterdir())
    require(saved == 0, "a peer that should be refused was served")
    packets = packets_in(evidence.at(ours).sent_by(ours))
    codes = {code for packet in packets for code in packet.numbers("quic.cc.error_code")}
    closed = ", ".join(f"{code:#x}" for code in sorted(codes)) or "nothing"
    expected = _CRYPTO_ERROR + alert
    require(codes == {expected}, f"hqrt closed with {closed}, and not {expected:#x}")
    evidence.facts["peer"] = f"refused with alert {alert}"
