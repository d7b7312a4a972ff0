// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// H16: one ClientHello's early data is accepted at most once.

#include "internal.h"

BSSL_NAMESPACE_BEGIN
namespace {

// A hello is fresh within this many whole seconds of its expected arrival.
constexpr int64_t kFreshSeconds = 10;

// A hello is fresh during 21 ticks of the clock, and the renewal of an epoch is
// itself rounded down to a tick.
constexpr uint64_t kEpochQuarantineSeconds = 2 * kFreshSeconds + 2;

bool IdentifyStore(const SSLImpl *ssl, SSL_HQRT_STORE *out) {
  const HQRTCallbacks &callbacks = ssl->session_ctx->hqrt_callbacks;
  return callbacks.replay != nullptr &&
         callbacks.replay->identify(callbacks.replay_arg, out);
}

// CheckWindow returns no refusal if the store is certain to remember any
// earlier acceptance of this hello.
ssl_hqrt_refusal_t CheckWindow(const SSL_HANDSHAKE *hs) {
  const SSLImpl *const ssl = hs->ssl;
  const HQRTTicketInfo &ticket = *ssl->s3->hqrt.ticket;
  const uint64_t now = hqrt_now(ssl);
  const int64_t lateness =
      static_cast<int64_t>(now) - hs->hqrt.expected_arrival;
  if (lateness < -kFreshSeconds || lateness > kFreshSeconds) {
    return ssl_hqrt_refusal_stale;
  }
  SSL_HQRT_STORE store;
  if (!IdentifyStore(ssl, &store)) {
    return ssl_hqrt_refusal_store_unavailable;
  }
  if (!ticket.has_store || Span(ticket.store_name) != Span(store.name)) {
    return ssl_hqrt_refusal_other_store;
  }
  if (Span(ticket.store_epoch) == Span(store.epoch)) {
    return ssl_hqrt_refusal_none;
  }
  // Epochs are random, so only its time shows that a ticket's is an earlier one
  // and not that of a twin, such as the other half of a split store.
  if (std::get<UniquePtr<SSLSession>>(*hs->pre_shared_key)->time >
      store.epoch_start) {
    return ssl_hqrt_refusal_other_store;
  }
  return now < store.epoch_start + kEpochQuarantineSeconds
             ? ssl_hqrt_refusal_store_restarted
             : ssl_hqrt_refusal_none;
}

// FirstBinder returns the binder of the only PSK that can carry early data.
std::optional<Span<const uint8_t>> FirstBinder(
    SSL_HANDSHAKE *hs, const SSL_CLIENT_HELLO *client_hello) {
  CBS extension;
  uint8_t unused_alert;
  if (!ssl_client_hello_get_extension(client_hello, &extension,
                                      TLSEXT_TYPE_pre_shared_key)) {
    return std::nullopt;
  }
  std::optional<SSLOfferedPSKs> psks = ssl_ext_pre_shared_key_parse_clienthello(
      hs, &unused_alert, client_hello, &extension);
  std::optional<SSLOfferedPSK> psk = psks ? psks->Next() : std::nullopt;
  if (!psk) {
    return std::nullopt;
  }
  return Span<const uint8_t>(psk->binder);
}

// Record asks the store, and returns nothing while its answer is pending.
std::optional<ssl_hqrt_refusal_t> Record(SSL_HANDSHAKE *hs,
                                         const SSL_CLIENT_HELLO *client_hello) {
  const HQRTCallbacks &callbacks = hs->ssl->session_ctx->hqrt_callbacks;
  const auto binder = FirstBinder(hs, client_hello);
  if (!binder) {
    return ssl_hqrt_refusal_store_unavailable;
  }
  const uint64_t expires_at = hs->hqrt.expected_arrival + kFreshSeconds + 1;
  switch (callbacks.replay->record(callbacks.replay_arg, hs->ssl,
                                   binder->data(), binder->size(),
                                   expires_at)) {
    case ssl_hqrt_replay_first_use:
      // While the store was at work, the first copy's entry may have expired,
      // or been lost with its epoch.
      return CheckWindow(hs);
    case ssl_hqrt_replay_duplicate:
      return ssl_hqrt_refusal_replay;
    case ssl_hqrt_replay_store_full:
      return ssl_hqrt_refusal_store_full;
    case ssl_hqrt_replay_pending:
      return std::nullopt;
    default:
      return ssl_hqrt_refusal_store_unavailable;
  }
}

}  // namespace

void hqrt_name_store(const SSL_HANDSHAKE *hs, HQRTTicketInfo *ticket) {
  SSL_HQRT_STORE store;
  ticket->has_store = IdentifyStore(hs->ssl, &store);
  if (ticket->has_store) {
    std::copy_n(store.name, sizeof(store.name), ticket->store_name.begin());
    std::copy_n(store.epoch, sizeof(store.epoch), ticket->store_epoch.begin());
  }
}

bool hqrt_guard_early_data(SSL_HANDSHAKE *hs,
                           const SSL_CLIENT_HELLO *client_hello) {
  SSLImpl *const ssl = hs->ssl;
  HQRTConnection &state = ssl->s3->hqrt;
  if (!hs->config->hqrt || !state.ticket) {
    return true;
  }

  if (!hqrt_allows_early_data(
          hs, std::get<UniquePtr<SSLSession>>(*hs->pre_shared_key).get())) {
    state.refusal = ssl_hqrt_refusal_classical_ticket;
  } else if (ssl->s3->early_data_reason == ssl_early_data_accepted) {
    std::optional<ssl_hqrt_refusal_t> refusal = CheckWindow(hs);
    if (refusal == ssl_hqrt_refusal_none) {
      refusal = Record(hs, client_hello);
    }
    ssl->s3->early_data_accepted = refusal == ssl_hqrt_refusal_none;
    if (!refusal) {
      return false;
    }
    state.refusal = *refusal;
  }

  if (state.refusal != ssl_hqrt_refusal_none &&
      ssl->s3->early_data_reason == ssl_early_data_accepted) {
    ssl->s3->early_data_accepted = false;
    ssl->s3->early_data_reason = state.refusal == ssl_hqrt_refusal_stale
                                     ? ssl_early_data_ticket_age_skew
                                     : ssl_early_data_unsupported_for_session;
  }
  return true;
}

BSSL_NAMESPACE_END
