"""What is checked. Each group has claims, and controls in which the attacker must win."""

from dataclasses import dataclass

from variants import (
    GROUP_NOT_IN_TRANSCRIPT,
    ML_KEM_BROKEN,
    NO_H9,
    NO_H13,
    NO_SS_Q,
    NO_SS_T,
    NO_TICKET_SECRETS,
    SIGNATURES_BROKEN,
    X25519_BROKEN,
    Variant,
    part,
    signatures_broken_later,
    stolen_at_once,
    stolen_later,
    untouched,
)

# The search takes too long if the attacker may change the messages of several connections. So each
# model lets it change those of one. It reads the earlier connections, and the later ones are left
# out.
FIRST = part("full_handshake") + part("tickets")
SECOND = part("compact_hello") + part("compact")
CONNECTION_1 = FIRST + untouched(part("compact_hello"))
CONNECTION_2 = untouched(FIRST) + SECOND
CONNECTION_3 = untouched(FIRST + SECOND) + part("rekeying")

CHOICE_OF_SERVER = part("full_handshake") + part("classical_server")
FIRST_CONTACT = CHOICE_OF_SERVER + part("tickets") + untouched(part("compact_hello"))
REFUSED_TICKET = CHOICE_OF_SERVER + part("resend")


@dataclass(frozen=True)
class Case:
    name: str
    base: str
    variants: list[Variant]
    # The client's values that must stay secret, and those that the attacker must get.
    secret: str = ""
    revealed: str = ""

    def model(self) -> str:
        model = self.base
        for variant in self.variants:
            model = variant(model)
        return model


# Tickets a and b come from connection 1, c from the compact connection 2, and d from the rekeying
# connection 3.
OF_CONNECTION_1 = "psk_a psk_b early_data_2"
OF_CONNECTION_2 = "early_data_2 late_data_2 psk_c"
OF_CONNECTION_3 = "early_data_3 late_data_3 psk_d"

# Breaks X25519 while the connections go on, and the certificate's key afterwards.
QUANTUM = [X25519_BROKEN, signatures_broken_later]

SECRECY = [
    Case("x25519-broken-1", CONNECTION_1, QUANTUM, secret=OF_CONNECTION_1),
    Case("x25519-broken-2", CONNECTION_2, QUANTUM, secret=OF_CONNECTION_2),
    Case("x25519-broken-3", CONNECTION_3, QUANTUM, secret=OF_CONNECTION_3),
    Case("ml-kem-broken-1", CONNECTION_1, [ML_KEM_BROKEN], secret=OF_CONNECTION_1),
    Case("ml-kem-broken-2", CONNECTION_2, [ML_KEM_BROKEN], secret=OF_CONNECTION_2),
    Case("ml-kem-broken-3", CONNECTION_3, [ML_KEM_BROKEN], secret=OF_CONNECTION_3),
    Case(
        "both-broken",
        CONNECTION_3,
        [X25519_BROKEN, ML_KEM_BROKEN],
        revealed=f"psk_a psk_b {OF_CONNECTION_2} {OF_CONNECTION_3}",
    ),
    # Classical TLS falls to the quantum attacker, and not to a mistake in its model.
    Case("classical", CONNECTION_2, [NO_SS_Q, NO_SS_T], secret=OF_CONNECTION_2),
    Case(
        "classical-x25519-broken",
        CONNECTION_2,
        [NO_SS_Q, NO_SS_T, *QUANTUM],
        revealed=OF_CONNECTION_2,
    ),
    # HQRT does not change authentication.
    Case("signatures-broken-at-once", CONNECTION_1, [SIGNATURES_BROKEN], revealed=OF_CONNECTION_1),
]

INDEPENDENCE = [
    Case(
        "sibling",
        CONNECTION_1,
        [X25519_BROKEN, stolen_at_once("psk_a")],
        secret="psk_b",
        revealed="early_data_2",
    ),
    Case(
        "earlier-tickets",
        CONNECTION_2,
        [X25519_BROKEN, stolen_later("psk_c")],
        secret="psk_a psk_b early_data_2 late_data_2",
        revealed="psk_c",
    ),
    Case(
        "later-tickets",
        CONNECTION_2,
        [stolen_later("psk_a")],
        secret="psk_b late_data_2 psk_c",
        revealed="early_data_2",
    ),
    # The documented cost: with X25519 broken too, the chain is readable until it rekeys.
    Case(
        "cost-of-a-stolen-psk",
        CONNECTION_3,
        [X25519_BROKEN, stolen_later("psk_a")],
        secret="psk_b late_data_3 psk_d",
        revealed=f"{OF_CONNECTION_2} early_data_3",
    ),
    # As in any TLS 1.3 resumption, whoever has the PSK in time can pose as the server.
    Case("impostor-compact", CONNECTION_2, [stolen_at_once("psk_a")], revealed=OF_CONNECTION_2),
    Case("impostor-rekeying", CONNECTION_3, [stolen_at_once("psk_c")], revealed=OF_CONNECTION_3),
]

# All that is left after a connection: the server's keys, the store's contents and the client's
# tickets.
LEFT_AFTER_2 = "signing_key ticket_key secret_b secret_c psk_b psk_c"
LEFT_AFTER_3 = "signing_key ticket_key secret_b secret_d psk_b psk_d"

FORWARD_SECRECY = [
    Case(
        "used-ticket-compact",
        CONNECTION_2,
        [X25519_BROKEN, stolen_later(LEFT_AFTER_2)],
        secret="psk_a early_data_2 late_data_2",
        revealed="psk_b psk_c",
    ),
    Case(
        "used-ticket-rekeying",
        CONNECTION_3,
        [X25519_BROKEN, stolen_later(LEFT_AFTER_3)],
        secret=f"psk_a {OF_CONNECTION_2} early_data_3 late_data_3",
        revealed="psk_b psk_d",
    ),
    # The same goes for the early data of a hello that never reached the store.
    Case(
        "no-erasure",
        CONNECTION_2,
        [X25519_BROKEN, stolen_later(f"{LEFT_AFTER_2} secret_a")],
        revealed="psk_a early_data_2 late_data_2",
    ),
    Case(
        "no-ticket-secrets",
        CONNECTION_2,
        [X25519_BROKEN, NO_TICKET_SECRETS, stolen_later("ticket_key")],
        revealed=OF_CONNECTION_2,
    ),
    Case(
        "ticket-key-alone",
        CONNECTION_2,
        [X25519_BROKEN, stolen_at_once("ticket_key")],
        secret=f"psk_b {OF_CONNECTION_2}",
    ),
    Case(
        "store-alone",
        CONNECTION_2,
        [X25519_BROKEN, stolen_at_once("secret_a secret_b secret_c")],
        secret=f"psk_b {OF_CONNECTION_2}",
    ),
    # What remains. A thief who copied the key and the store after connection 1, and only listens,
    # reads the chain until it rekeys. One who is on the path can also pose as the server.
    Case(
        "cost-of-a-stolen-store",
        CONNECTION_3,
        [X25519_BROKEN, stolen_later("ticket_key secret_a secret_b")],
        secret="late_data_3 psk_d",
        revealed=f"psk_b {OF_CONNECTION_2} early_data_3",
    ),
    Case(
        "impostor-with-the-store",
        CONNECTION_2,
        [stolen_at_once("ticket_key secret_a")],
        revealed=OF_CONNECTION_2,
    ),
]

RMS_STOLEN = [X25519_BROKEN, stolen_at_once("rms_1")]

CIPHERTEXT = [
    Case("rms-stolen", CONNECTION_1, RMS_STOLEN, secret=OF_CONNECTION_1),
    Case(
        "rms-stolen-no-ciphertext", CONNECTION_1, [NO_SS_T, *RMS_STOLEN], revealed=OF_CONNECTION_1
    ),
    Case("rms-and-dk-stolen", CONNECTION_1, [ML_KEM_BROKEN, *RMS_STOLEN], revealed=OF_CONNECTION_1),
    Case(
        "hs-stolen-later",
        CONNECTION_1,
        [X25519_BROKEN, stolen_later("hs_1")],
        secret=OF_CONNECTION_1,
    ),
    # With the traffic keys in time, the attacker sends a ciphertext of its own.
    Case("hs-stolen-at-once", CONNECTION_1, [stolen_at_once("hs_1")], revealed=OF_CONNECTION_1),
]

DOWNGRADE = [
    Case("h9", FIRST_CONTACT, [X25519_BROKEN], secret="early_data_2"),
    Case("no-h9", FIRST_CONTACT, [X25519_BROKEN, NO_H9], revealed="early_data_2"),
    Case("h13", REFUSED_TICKET, [X25519_BROKEN], secret="resent_data"),
    Case("no-h13", REFUSED_TICKET, [X25519_BROKEN, NO_H13], revealed="resent_data"),
    Case(
        "h13-group-not-in-transcript",
        REFUSED_TICKET,
        [X25519_BROKEN, GROUP_NOT_IN_TRANSCRIPT],
        revealed="resent_data",
    ),
]

CASES = SECRECY + INDEPENDENCE + FORWARD_SECRECY + CIPHERTEXT + DOWNGRADE
