// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

#ifndef OPENSSL_HEADER_HQRT_H
#define OPENSSL_HEADER_HQRT_H

#include <openssl/base.h>

#if defined(__cplusplus)
extern "C" {
#endif


// HQRT: hybrid post-quantum resumption for TLS 1.3.
//
// The rule numbers (H1 to H16) refer to docs/protocol.md. A context on which
// `SSL_CTX_set_hqrt` was never called behaves as it does without this header.
//
// A client needs only `SSL_CTX_set_hqrt`. A server that wants early data or
// compact resumptions also needs `SSL_CTX_set_hqrt_secret_store`.

#define TLSEXT_TYPE_hqrt 0xffab


// Configuration.

// ssl_hqrt_policy_t says which peers and tickets are acceptable (H8).
enum ssl_hqrt_policy_t BORINGSSL_ENUM_INT {
  // Never send the extension. The rules on origin, sealing and replay still
  // apply.
  ssl_hqrt_policy_off = 0,
  // Use HQRT when the peer has it, and talk to every peer.
  ssl_hqrt_policy_prefer = 1,
  // Refuse classical peers and tickets.
  ssl_hqrt_policy_require_pq = 2,
  // Refuse peers and tickets without HQRT.
  ssl_hqrt_policy_require = 3,
};

// SSL_HQRT_MAX_KEM_TICKETS is the most tickets of one connection that may carry
// a ciphertext (H2).
#define SSL_HQRT_MAX_KEM_TICKETS 4

// An SSL_HQRT_CONFIG holds the settings of one side. Later versions may add
// fields, so always start from `SSL_HQRT_CONFIG_init`.
typedef struct ssl_hqrt_config_st {
  enum ssl_hqrt_policy_t policy;
  // compact_lifetime and compact_hops bound the seconds and the resumptions for
  // which one KEM exchange may be inherited (H14).
  uint32_t compact_lifetime;
  uint16_t compact_hops;
  // full_handshake_tickets and resumption_tickets are the numbers of tickets
  // that a server sends, up to 16, of which DTLS sends no more than 7. They
  // replace `SSL_CTX_set_num_tickets`.
  uint8_t full_handshake_tickets;
  uint8_t resumption_tickets;
  // kem_tickets is how many of those get a ciphertext in mode kem (H3).
  uint8_t kem_tickets;
  // classical_early_data, if one, allows early data on classical tickets (H9).
  uint8_t classical_early_data;
  // refuse_classical, if one, adds the refusals of `ssl_hqrt_policy_require_pq`
  // to `policy`. A client sets it after `ssl_hqrt_failure_downgrade` (H13).
  uint8_t refuse_classical;
} SSL_HQRT_CONFIG;

// SSL_HQRT_CONFIG_init writes the defaults to `config`: policy prefer, 32 hops,
// 8 hours, two tickets after a full handshake and one after a resumption.
OPENSSL_EXPORT void SSL_HQRT_CONFIG_init(SSL_HQRT_CONFIG *config);

// SSL_CTX_set_hqrt applies `config` to connections later made from `ctx`, or
// moved to it with `SSL_set_SSL_CTX`. Ticket keys and the secret store stay
// those of a connection's first context. It returns one on success, and zero if
// a field is out of range.
OPENSSL_EXPORT int SSL_CTX_set_hqrt(SSL_CTX *ctx,
                                    const SSL_HQRT_CONFIG *config);

// SSL_set_hqrt is `SSL_CTX_set_hqrt` for one connection. A client must call it
// before the handshake, and a server in the server name callback at the latest.
OPENSSL_EXPORT int SSL_set_hqrt(SSL *ssl, const SSL_HQRT_CONFIG *config);

// SSL_hqrt_offer_session is `SSL_set_session`, but returns zero where that
// would abort the process because the handshake has begun.
OPENSSL_EXPORT int SSL_hqrt_offer_session(SSL *ssl, SSL_SESSION *session);


// Ticket keys (H15).
//
// Tickets are sealed with AES-256-GCM-SIV. Without a callback, the key is
// derived from the context's ordinary ticket key, which rotates by itself or is
// set with `SSL_CTX_set_tlsext_ticket_keys`. The callbacks of
// `SSL_CTX_set_tlsext_ticket_key_cb` and `SSL_CTX_set_ticket_aead_method` are
// not used.

typedef struct ssl_hqrt_ticket_key_st {
  uint8_t name[8];
  uint8_t secret[32];
} SSL_HQRT_TICKET_KEY;

// SSL_CTX_set_hqrt_ticket_key_cb sets where keys come from. If `seal` is one,
// `cb` fills in `key` with the current key; otherwise it fills in the secret
// that belongs to `key->name`. It returns one, or zero if there is no such key,
// in which case no ticket is issued or the offered one is ignored.
OPENSSL_EXPORT void SSL_CTX_set_hqrt_ticket_key_cb(
    SSL_CTX *ctx, int (*cb)(void *arg, SSL_HQRT_TICKET_KEY *key, int seal),
    void *arg);


// Single-use tickets (H16).
//
// A ticket that allows early data or a compact hello opens only with the ticket
// key and a random secret of its own, which a store gives out once. That refuses
// replays, and leaves nothing that decrypts the connection later.

#define SSL_HQRT_SECRET_LENGTH 32
#define SSL_HQRT_SECRET_ID_LENGTH 12

// After any final result but the first, the ticket is ignored.
enum ssl_hqrt_take_result_t BORINGSSL_ENUM_INT {
  ssl_hqrt_take_first_use = 0,
  // The secret was taken before.
  ssl_hqrt_take_duplicate = 1,
  // It had to make room for newer ones.
  ssl_hqrt_take_evicted = 2,
  ssl_hqrt_take_unavailable = 3,
  // It was put in another store, or in an earlier run of this one.
  ssl_hqrt_take_other_store = 4,
  // The store does not have it, and cannot say why.
  ssl_hqrt_take_lost = 5,
  // The handshake pauses with `SSL_ERROR_PENDING_TICKET`, and `take` is called
  // again when it is resumed. The caller must bound the wait.
  ssl_hqrt_take_pending = 6,
};

typedef struct ssl_hqrt_secret_store_st {
  // put keeps `secret` until the POSIX time `expires_at`, writes a new ID for it
  // to `out_id`, and returns one. It must not block. If it returns zero, the
  // ticket is issued with neither early data nor hops. Tickets carry the ID
  // encrypted, so it may be a counter.
  int (*put)(void *arg, uint8_t out_id[SSL_HQRT_SECRET_ID_LENGTH],
             const uint8_t secret[SSL_HQRT_SECRET_LENGTH], uint64_t expires_at);

  // take atomically erases the secret of `id` and writes it to `out_secret`. It
  // must never give one secret out twice, so a store that may have gone back in
  // time, or been copied, forgets all that it holds.
  enum ssl_hqrt_take_result_t (*take)(
      void *arg, SSL *ssl, uint8_t out_secret[SSL_HQRT_SECRET_LENGTH],
      const uint8_t id[SSL_HQRT_SECRET_ID_LENGTH]);
} SSL_HQRT_SECRET_STORE;

// SSL_CTX_set_hqrt_secret_store sets the store. `store` and `arg` must outlive
// `ctx`. Without one, tickets allow neither early data nor compact hellos.
OPENSSL_EXPORT void SSL_CTX_set_hqrt_secret_store(
    SSL_CTX *ctx, const SSL_HQRT_SECRET_STORE *store, void *arg);


// Results.

enum ssl_hqrt_mode_t BORINGSSL_ENUM_INT {
  ssl_hqrt_mode_none = 0,
  ssl_hqrt_mode_kem = 1,
  ssl_hqrt_mode_inherit = 2,
};

// ssl_hqrt_origin_t says what protects a ticket's PSK (H7).
enum ssl_hqrt_origin_t BORINGSSL_ENUM_INT {
  ssl_hqrt_origin_classical = 0,
  ssl_hqrt_origin_pq = 1,
  ssl_hqrt_origin_hqrt = 2,
};

// ssl_hqrt_refusal_t says why HQRT's rules ruled out early data. If they did
// not, `SSL_get_early_data_reason` has the answer.
enum ssl_hqrt_refusal_t BORINGSSL_ENUM_INT {
  ssl_hqrt_refusal_none = 0,
  ssl_hqrt_refusal_classical_ticket = 1,
  ssl_hqrt_refusal_stale = 2,
  ssl_hqrt_refusal_replay = 3,
  ssl_hqrt_refusal_store_full = 4,
  ssl_hqrt_refusal_store_unavailable = 5,
  ssl_hqrt_refusal_other_store = 6,
  ssl_hqrt_refusal_store_restarted = 7,
};

// ssl_hqrt_failure_t says which of HQRT's rules made this side abort.
enum ssl_hqrt_failure_t BORINGSSL_ENUM_INT {
  ssl_hqrt_failure_none = 0,
  // The peer broke H4, H11 or H12.
  ssl_hqrt_failure_peer_misbehaved = 1,
  // H13. The caller drops this server's tickets, may reconnect once, and sets
  // `refuse_classical` until those tickets would have expired.
  ssl_hqrt_failure_downgrade = 2,
  ssl_hqrt_failure_peer_is_classical = 3,
  ssl_hqrt_failure_peer_lacks_hqrt = 4,
};

typedef struct ssl_hqrt_status_st {
  enum ssl_hqrt_mode_t mode;
  // resumed_origin is meaningful if `SSL_session_reused` returns one.
  enum ssl_hqrt_origin_t resumed_origin;
  enum ssl_hqrt_refusal_t refusal;
  enum ssl_hqrt_failure_t failure;
  // kem_operations counts this side's key generations, encapsulations and
  // decapsulations.
  uint32_t kem_operations;
  // early_data_offered is one if the first ClientHello offered early data.
  uint8_t early_data_offered;
  // holds_kem_key is one while a client keeps `dk_C`.
  uint8_t holds_kem_key;
} SSL_HQRT_STATUS;

// SSL_get_hqrt_status writes what is known so far about `ssl` to `out`.
OPENSSL_EXPORT void SSL_get_hqrt_status(const SSL *ssl, SSL_HQRT_STATUS *out);

typedef struct ssl_hqrt_ticket_info_st {
  // compact_deadline is the POSIX time at which compact hellos end.
  uint64_t compact_deadline;
  enum ssl_hqrt_origin_t origin;
  // root_group is the post-quantum group that the PSK descends from, or zero.
  uint16_t root_group;
  uint16_t hops_left;
  // chain_expires is the POSIX time at which the first certificate of the
  // peer's verified chain expires (H15), or zero if there is no such chain.
  uint64_t chain_expires;
} SSL_HQRT_TICKET_INFO;

// SSL_SESSION_get_hqrt_info writes what `session` records under H7 to `out`.
//
// A client offers each TLS 1.3 `SSL_SESSION` once (H14). A caller that
// serializes sessions must itself delete the stored copy before it is used.
OPENSSL_EXPORT void SSL_SESSION_get_hqrt_info(const SSL_SESSION *session,
                                              SSL_HQRT_TICKET_INFO *out);

// SSL_HQRT_KEM_KEY_LIFETIME is the most seconds after the handshake for which a
// client keeps `dk_C` (H5).
#define SSL_HQRT_KEM_KEY_LIFETIME 10

// SSL_hqrt_erase_kem_key erases `dk_C`. The library has no timers, so it can
// enforce `SSL_HQRT_KEM_KEY_LIFETIME` only when it is called. The owner of a
// connection that may lie idle calls this when that time is up, and the owner
// of a QUIC connection also on close. Before ServerHello, it ends the
// handshake.
OPENSSL_EXPORT void SSL_hqrt_erase_kem_key(SSL *ssl);

// SSL_hqrt_kem_implementation names the ML-KEM code that liboqs runs on this
// processor: "avx2", "neon" or "portable".
OPENSSL_EXPORT const char *SSL_hqrt_kem_implementation(void);


#if defined(__cplusplus)
}  // extern C
#endif

#endif  // OPENSSL_HEADER_HQRT_H
