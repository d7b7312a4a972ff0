"""The guards, by family. Rules H1 to H17 are those of docs/protocol.md."""

from removal import Removal

SSL = "boringssl-patches/overlay/ssl/"
SERIES = "boringssl-patches/series/"
STACK = "quic-hqrt/src/"

# Must pass under every removal: the two ends still agree, and only the guard is gone.
ORDINARY_VISIT = (
    "stack::first_flight::a_return_visit_is_one_datagram_and_one_round_trip_with_no_kem"
)

EACH_SIDE = "rules::policy::h9_each_side_refuses_classical_early_data_even_if_the_other_allows_it"
NEVER_RESUMED = "rules::resumption::h11_a_classical_ticket_is_never_resumed_on_a_post_quantum_group"

ORIGIN = [
    Removal(
        "classical-ticket-offer",
        "H9: the server omits early_data from a classical ticket",
        # The second patch has the line as context.
        (SERIES + "*-derive-ticket-psks-*", SERIES + "*-send-and-accept-early-data-*"),
        "&& hqrt_allows_early_data(hs, session.get())",
        "&& (REMOVED || hqrt_allows_early_data(hs, session.get()))",
        ("rules::policy::h9_classical_tickets_leave_out_early_data",),
    ),
    Removal(
        "classical-ticket-send",
        "H9: the client sends no early data on a classical ticket",
        (SERIES + "*-offer-hqrt-and-check-*",),
        "!hqrt_allows_early_data(hs, ssl->session.get())",
        "(!REMOVED && !hqrt_allows_early_data(hs, ssl->session.get()))",
        (EACH_SIDE,),
    ),
    Removal(
        "classical-ticket-accept",
        "H9: the server refuses early data on a classical ticket",
        (SSL + "hqrt_replay.cc",),
        "if (!hqrt_allows_early_data(",
        "if (!REMOVED && !hqrt_allows_early_data(",
        (EACH_SIDE,),
    ),
    Removal(
        "laundering-server",
        "H11: the server disregards a classical ticket on a PQ group",
        (SSL + "hqrt_server.cc",),
        "if (has_ticket(ssl_hqrt_origin_classical) &&",
        "if (!REMOVED && has_ticket(ssl_hqrt_origin_classical) &&",
        (NEVER_RESUMED,),
    ),
    Removal(
        "laundering-client",
        "H11: the client refuses mode kem on a classical ticket",
        (SSL + "hqrt_client.cc",),
        "if (resumed(ssl_hqrt_origin_classical))",
        "if (!REMOVED && resumed(ssl_hqrt_origin_classical))",
        (NEVER_RESUMED,),
    ),
    Removal(
        "laundering-label",
        "H7: a connection that resumed a classical ticket issues classical ones",
        (SSL + "hqrt_policy.cc",),
        "!(ssl->s3->session_reused &&",
        "!(!REMOVED && ssl->s3->session_reused &&",
        ("rules::policy::h7_a_post_quantum_group_does_not_launder_a_classical_ticket",),
    ),
]

REPLAY = [
    Removal(
        "store-verdict",
        "H16.6: libssl heeds the store's word that a hello is a duplicate",
        (SSL + "hqrt_replay.cc",),
        "return ssl_hqrt_refusal_replay;",
        "return REMOVED ? ssl_hqrt_refusal_none : ssl_hqrt_refusal_replay;",
        (
            "rules::replay::h16_a_flight_is_accepted_once",
            "stack::replay::h16_a_flight_replayed_at_once_runs_once",
            "stack::messages::h16_a_replayed_flight_delivers_its_message_once",
        ),
    ),
    Removal(
        "store-full",
        "H16.6: a full store refuses",
        (SSL + "hqrt_replay.cc",),
        "return ssl_hqrt_refusal_store_full;",
        "return REMOVED ? ssl_hqrt_refusal_none : ssl_hqrt_refusal_store_full;",
        ("rules::replay::h16_a_full_failed_or_missing_store_costs_only_the_early_data",),
    ),
    Removal(
        "store-memory",
        "H16.6: the store in memory knows a hello that it has seen",
        (STACK + "resumption/replay.rs",),
        "if entries.hellos.contains(&hello)",
        "if !REMOVED && entries.hellos.contains(&hello)",
        ("stack::replay::h16_a_flight_replayed_at_once_runs_once",),
    ),
    Removal(
        "freshness-late",
        "H16.1: a hello may be 10 s late at most",
        (SSL + "hqrt_replay.cc",),
        "lateness > kFreshSeconds",
        "(!REMOVED && lateness > kFreshSeconds)",
        (
            "rules::replay::h16_the_entry_lasts_for_as_long_as_the_hello_is_fresh",
            "stack::replay::"
            "h16_a_flight_replayed_after_the_connection_has_closed_is_refused_for_ever",
        ),
    ),
    Removal(
        "freshness-early",
        "H16.1: a hello may be 10 s early at most",
        (SSL + "hqrt_replay.cc",),
        "lateness < -kFreshSeconds",
        "(!REMOVED && lateness < -kFreshSeconds)",
        ("rules::replay::h16_the_entry_lasts_for_as_long_as_the_hello_is_fresh",),
    ),
    Removal(
        "store-name",
        "H16.3: the ticket has this store's name",
        (SSL + "hqrt_replay.cc",),
        "Span(ticket.store_name) != Span(store.name)",
        "(!REMOVED && Span(ticket.store_name) != Span(store.name))",
        (
            "stack::replay::h16_servers_that_share_a_key_or_a_state_directory_but_no_store_"
            "accept_no_early_data_for_each_other",
            "stack::replay::h16_a_restored_state_directory_never_takes_a_flight_of_the_run_before",
        ),
    ),
    Removal(
        "epoch-twin",
        "H16.4: a ticket of another epoch is older than this epoch",
        (SSL + "hqrt_replay.cc",),
        "if (std::get<UniquePtr<SSLSession>>(*hs->pre_shared_key)->time >",
        "if (!REMOVED && std::get<UniquePtr<SSLSession>>(*hs->pre_shared_key)->time >",
        ("rules::replay::h16_a_twin_of_the_store_is_not_taken_for_an_earlier_epoch",),
    ),
    Removal(
        "epoch-quarantine",
        "H16.5: tickets of an earlier epoch wait for 22 s",
        (SSL + "hqrt_replay.cc",),
        "return now < store.epoch_start",
        "return !REMOVED && now < store.epoch_start",
        ("rules::replay::h16_after_a_restart_old_tickets_wait_until_no_old_hello_is_fresh",),
    ),
    Removal(
        "second-look",
        "H16.7: the checks are repeated once the store has answered",
        (SSL + "hqrt_replay.cc",),
        "return CheckWindow(hs);",
        "return REMOVED ? ssl_hqrt_refusal_none : CheckWindow(hs);",
        ("rules::replay::h16_the_answer_of_a_store_that_blocks_is_checked_in_the_same_way",),
    ),
    Removal(
        "unsafe-method-client",
        "H17: the client sends only safe methods early",
        (STACK + "http3/client.rs",),
        "is_safe && body.is_in_memory()",
        "(is_safe || REMOVED) && body.is_in_memory()",
        ("stack::early_requests::h17_the_client_sends_only_safe_requests_early",),
    ),
    Removal(
        "unsafe-method-server",
        "H17: the server runs no unsafe method before the handshake ends",
        (STACK + "http3/request.rs",),
        "method.is_safe() && (self.early.allow)",
        "(method.is_safe() || REMOVED) && (self.early.allow)",
        (
            "stack::early_requests::h17_an_unsafe_request_runs_once_even_if_a_copy_of_its_flight_wins",
        ),
    ),
]

NO_CLASSICAL = "rules::resumption::h13_no_classical_full_handshake_after_a_post_quantum_ticket"
CACHE_REMEMBERS = (
    "stack::tickets::h13_a_server_that_turns_classical_never_gets_the_request_"
    "and_the_cache_remembers"
)
MESSAGE_WITHHELD = "stack::messages::h13_a_server_that_turns_classical_never_gets_the_message"

DOWNGRADE = [
    Removal(
        "downgrade",
        "H13: libssl aborts a classical full handshake after a PQ ticket",
        (SSL + "hqrt_client.cc",),
        "if (relied_on_ticket &&",
        "if (!REMOVED && relied_on_ticket &&",
        (NO_CLASSICAL, CACHE_REMEMBERS, MESSAGE_WITHHELD),
    ),
    Removal(
        "downgrade-compact",
        "H13: also after a compact hello with no early data",
        (SSL + "hqrt_client.cc",),
        "hs->hqrt.compact || (",
        "(!REMOVED && hs->hqrt.compact) || (",
        ("rules::resumption::h13_without_early_data_only_the_compact_hello_is_bound",),
    ),
    Removal(
        "downgrade-rekeying",
        "H13: also after early data in a hello that is not compact",
        (SSL + "hqrt_client.cc",),
        "hs->early_data_offered && ticket &&",
        "!REMOVED && hs->early_data_offered && ticket &&",
        (NO_CLASSICAL,),
    ),
    Removal(
        "downgrade-tls12",
        "H13: also when the answer is TLS 1.2",
        (SERIES + "*-offer-hqrt-and-check-*",),
        "!hqrt_client_check_downgrade(",
        "!REMOVED && !hqrt_client_check_downgrade(",
        (NO_CLASSICAL,),
    ),
    Removal(
        "downgrade-memory",
        "H13.2: the ticket cache remembers a downgrade",
        (STACK + "resumption/ticket_cache.rs",),
        "|= self.refuse_classical_until != 0",
        "|= !REMOVED && self.refuse_classical_until != 0",
        (CACHE_REMEMBERS, MESSAGE_WITHHELD),
    ),
    Removal(
        "downgrade-memory-fallback",
        "H13.2: also when its file can no longer be written",
        (STACK + "resumption/cache_file.rs",),
        "servers.0.values_mut().for_each(Server::forget_tickets);",
        "servers.0.values_mut().for_each(Server::forget_tickets); "
        "if REMOVED { servers.0.clear(); }",
        (
            "stack::tickets::h13_a_downgrade_is_remembered_from_a_file_that_can_no_longer_be_written",
        ),
    ),
    Removal(
        "downgrade-reconnect",
        "H13.3: the second attempt refuses classical keys",
        (STACK + "tls/client.rs",),
        "settings.refuse_classical |= refuse_classical;",
        "settings.refuse_classical |= !REMOVED && refuse_classical;",
        (CACHE_REMEMBERS, MESSAGE_WITHHELD),
    ),
    Removal(
        "downgrade-version",
        "H13: so does the attempt after a Version Negotiation packet",
        (STACK + "transport/client_side.rs",),
        "matches!(self.offered_origin, Some(Origin::Pq | Origin::Hqrt))",
        "!REMOVED && matches!(self.offered_origin, Some(Origin::Pq | Origin::Hqrt))",
        ("stack::versions::h13_version_negotiation_does_not_lead_early_data_to_classical_keys",),
    ),
]

# Client and server share this code, so each secret goes missing on both sides.
KEM_SECRETS = [
    Removal(
        "ticket-secret",
        "H6: ss_T enters the HRMS",
        (SSL + "hqrt_key_schedule.cc",),
        "session->secret, ticket_secret)",
        "session->secret, REMOVED ? Span<const uint8_t>() : ticket_secret)",
        (
            "rules::key_schedule::h6_vectors_for_sha256",
            "rules::wire_format::h3_a_ticket_is_useless_without_its_own_ciphertext",
            "stack::attacker::"
            "given_the_rms_the_attacker_still_cannot_read_that_of_a_ticket_with_a_ciphertext",
            "stack::dtls_attacker::"
            "the_attacker_cannot_read_hqrt_early_data_even_given_the_first_rms",
        ),
    ),
    Removal(
        "handshake-kem-secret",
        "H6: ss_q enters the HIKM",
        (SSL + "hqrt_key_schedule.cc",),
        "halves->kem) &&",
        "REMOVED ? Span<const uint8_t>() : halves->kem) &&",
        (
            "rules::key_schedule::h6_vectors_for_sha256",
            "stack::attacker::the_attacker_cannot_read_hqrt_early_data",
        ),
    ),
]

OWN_ADDRESS = "stack::address_tokens::a_token_lifts_the_limit_at_its_own_address_and_at_no_other"
COUNT_ONCE = "quiche-patches/series/*-count-every-byte-once-*"

AMPLIFICATION = [
    Removal(
        "quic-limit",
        "QUIC: three times the bytes received, at most",
        (COUNT_ONCE,),
        "credit * self.max_amplification_factor;",
        "credit * if REMOVED { 1000 } else { self.max_amplification_factor };",
        (
            OWN_ADDRESS,
            "stack::address_tokens::after_migration_the_limit_holds_until_the_new_address_answers",
        ),
    ),
    Removal(
        "quic-held-packets",
        "QUIC: a packet that waited for its keys is credited once",
        ("quiche-patches/overlay/src/held_packets.rs",),
        "let result = self.recv_credited(&mut packet, info, 0);",
        "let credit = if REMOVED { packet.len() } else { 0 }; "
        "let result = self.recv_credited(&mut packet, info, credit);",
        (OWN_ADDRESS,),
    ),
    Removal(
        "quic-token-address",
        "QUIC: a token lifts the limit only at its own address",
        (STACK + "transport/address_tokens.rs",),
        "fn binding(client: IpAddr, version: QuicVersion) -> Vec<u8> {",
        "fn binding(client: IpAddr, version: QuicVersion) -> Vec<u8> { "
        "if REMOVED { return Vec::new(); }",
        (OWN_ADDRESS,),
    ),
    Removal(
        "quic-token-once",
        "QUIC: and only once",
        (STACK + "transport/address_tokens.rs",),
        "self.tokens.insert((issued, id));",
        "(self.tokens.insert((issued, id)) || REMOVED);",
        ("stack::address_tokens::a_token_works_once",),
    ),
    Removal(
        "dtls-limit",
        "DTLS: three times the bytes received, at most",
        (STACK + "dtls/server.rs",),
        "driver.allowance = Some(0);",
        "driver.allowance = if REMOVED { None } else { Some(0) };",
        ("stack::dtls::a_ticket_from_a_forged_address_gets_at_most_three_times_its_bytes",),
    ),
    Removal(
        "dtls-hello-credit",
        "DTLS: a hello is credited to no other handshake of its address",
        (STACK + "dtls/listener.rs",),
        "_ => 0,",
        "_ => if is_hellos && REMOVED { size } else { 0 },",
        ("stack::dtls::several_handshakes_from_one_forged_address_share_that_limit",),
    ),
    Removal(
        "dtls-datagram-credit",
        "DTLS: any other datagram is credited to one of them",
        (STACK + "dtls/listener.rs",),
        "index + 1 == known.len()",
        "(index + 1 == known.len() || REMOVED)",
        ("stack::dtls::a_later_datagram_raises_the_limit_of_only_one_of_those_handshakes",),
    ),
    Removal(
        "dtls-cookie-address",
        "DTLS: a cookie lifts the limit only at its own address",
        (STACK + "dtls/server.rs",),
        "cookie_secret, &address)",
        "cookie_secret, if REMOVED { &[] } else { &address[..] })",
        (
            "stack::dtls::"
            "a_stranger_gets_a_small_cookie_and_no_state_and_the_chain_only_for_its_own_address",
        ),
    ),
]

REMOVALS = ORIGIN + REPLAY + DOWNGRADE + KEM_SECRETS + AMPLIFICATION
