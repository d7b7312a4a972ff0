"""Builds a Verifpal model from the files in parts/ and a few changed lines."""

import re
from collections.abc import Callable
from pathlib import Path

PARTS = Path(__file__).with_name("parts")

Variant = Callable[[str], str]


def rewrite(pattern: str, replacement: str, count: int = 0) -> Variant:
    def apply(model: str) -> str:
        changed = re.sub(pattern, replacement, model, count=count, flags=re.MULTILINE)
        if changed == model:
            raise ValueError(f"{pattern} changes nothing")
        return changed

    return apply


def part(name: str) -> str:
    return (PARTS / f"{name}.vp").read_text() + "\n"


def untouched(text: str) -> str:
    """The attacker sees these messages, and can drop but not change them."""

    def guard(message: re.Match[str]) -> str:
        values = [value.strip("[]") for value in message[2].split(", ")]
        return message[1] + ", ".join(f"[{value}]" for value in values)

    return re.sub(r"^(\w+ -> \w+: )(.*)$", guard, text, flags=re.MULTILINE)


def after_each(secrets: str, lines: str) -> Variant:
    """Adds `lines`, with a secret's name for `{0}`, where its first owner comes by it."""

    def apply(model: str) -> str:
        for secret in secrets.split():
            origin = rf"^    ({secret} = .*|knows private {secret})$"
            model = rewrite(origin, r"\g<0>" + lines.format(secret), count=1)(model)
        return model

    return apply


def stolen_at_once(secrets: str) -> Variant:
    """The attacker has each as soon as it exists, and can use it in what follows."""
    return after_each(secrets, "\n    leaks {0}")


def stolen_later(secrets: str) -> Variant:
    """The attacker has them once all connections are over, even if an owner aborted in between."""
    # An owner publishes each in a box, whose key comes out in phase 1.
    boxes = after_each(
        secrets,
        "\n    knows private lock_{0}\n    box_{0} = ENC(lock_{0}, {0})\n    leaks box_{0}",
    )
    keys = ", ".join(f"lock_{secret}" for secret in secrets.split())
    thief = f"phase[1]\nprincipal Thief[\n    knows private {keys}\n    leaks {keys}\n]\n"
    return lambda model: boxes(model) + thief


def signatures_broken_later(model: str) -> str:
    """A classical certificate, and a quantum computer that comes after the connections."""
    weaken = rewrite(r"PUBKEY\(signing_key", "PUBKEY[weak from phase 1](signing_key")
    return weaken(model) + "phase[1]\n"


# `weak` gives the attacker the private key of a public key, as soon as it sees that.
X25519_BROKEN = rewrite(r"PUBKEY\(x_", "PUBKEY[weak](x_")
ML_KEM_BROKEN = rewrite(r"PUBKEY\(dk_", "PUBKEY[weak](dk_")
SIGNATURES_BROKEN = rewrite(r"PUBKEY\(signing_key", "PUBKEY[weak](signing_key")

NO_SS_Q = rewrite(r"CONCAT\((ss_c_\w+), ss_q_\w+\)", r"\1")
NO_SS_T = rewrite(r"CONCAT\((rms_\w+), ss_t_\w+\)", r"\1")
NO_SS_T_AT_THE_CLIENT = rewrite(r"CONCAT\((rms_\d), ss_t_\w\)", r"\1")
NO_TICKET_SECRETS = rewrite(r"MAC\(ticket_key, secret_\w\)", "ticket_key")
NO_H9 = rewrite(r"^.* // H9\n", "")
NO_H13 = rewrite(r"^.* // H13\n", "")
GROUP_NOT_IN_TRANSCRIPT = rewrite(r"^(    hellos_\w+ = .*) group_\d,", r"\1")


def honest_run(model: str) -> tuple[str, list[str], list[str]]:
    """The model with nobody interfering, the queries that must hold, and those that must fail.

    Each principal ends by publishing a marker, so a secret marker means a run that did not finish.
    Each value must also equal the server's copy of it.
    """
    connections, barrier, rest = rewrite(r"^attacker\[active]", "attacker[passive]")(
        model
    ).partition("phase[1]")
    markers = []
    for principal in dict.fromkeys(
        re.findall(r"^principal (\w+)\[", connections, flags=re.MULTILINE)
    ):
        marker = f"end_of_{principal.lower()}"
        connections += f"principal {principal}[\n    generates {marker}\n    leaks {marker}\n]\n"
        markers.append(f"confidentiality? {marker}")
    copies = re.findall(r"^    ((?:hs|psk|early_data)_\w)s = ", connections, flags=re.MULTILINE)
    agreed = [name for name in copies if re.search(rf"\b{name}\b", connections)]
    return (
        connections + barrier + rest,
        [f"equivalence? {name}, {name}s" for name in agreed],
        markers,
    )
