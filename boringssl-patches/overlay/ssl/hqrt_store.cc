// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// H16: a ticket with early data or hops is used once, and its secret is erased.

#include <openssl/rand.h>

#include "internal.h"

BSSL_NAMESPACE_BEGIN
namespace {

// A hello is fresh within this many whole seconds of its expected arrival.
constexpr int64_t kFreshSeconds = 10;

bool IsFresh(const SSL_HANDSHAKE *hs) {
  const int64_t lateness =
      static_cast<int64_t>(hqrt_now(hs->ssl)) - hs->hqrt.expected_arrival;
  return -kFreshSeconds <= lateness && lateness <= kFreshSeconds;
}

ssl_hqrt_refusal_t RefusalFor(ssl_hqrt_take_result_t result) {
  switch (result) {
    case ssl_hqrt_take_duplicate:
      return ssl_hqrt_refusal_replay;
    case ssl_hqrt_take_evicted:
      return ssl_hqrt_refusal_store_full;
    case ssl_hqrt_take_other_store:
      return ssl_hqrt_refusal_other_store;
    case ssl_hqrt_take_lost:
      return ssl_hqrt_refusal_store_restarted;
    default:
      return ssl_hqrt_refusal_store_unavailable;
  }
}

}  // namespace

bool hqrt_deposit_secret(SSL_HANDSHAKE *hs, SSLSession *session,
                         bool *early_data) {
  if (!hs->config->hqrt || (!*early_data && session->hqrt.hops_left == 0)) {
    return true;
  }
  const HQRTCallbacks &callbacks = hs->ssl->session_ctx->hqrt_callbacks;
  HQRTTicketSecret &deposit = hs->hqrt.deposit.emplace();
  if (!RAND_bytes(deposit.secret, sizeof(deposit.secret))) {
    return false;
  }
  if (callbacks.store == nullptr ||
      callbacks.store->put(callbacks.store_arg, deposit.id, deposit.secret,
                           session->time + session->timeout) != 1) {
    hs->hqrt.deposit.reset();
    *early_data = false;
    session->hqrt.hops_left = 0;
  }
  return true;
}

bool hqrt_take_secret(SSL_HANDSHAKE *hs, HQRTTicketSecret *secret) {
  SSLImpl *const ssl = hs->ssl;
  const DTLSCookieState *const cookie =
      SSL_is_dtls(ssl) ? ssl->d1->cookie.get() : nullptr;
  if (cookie != nullptr && (cookie->mode == dtls_cookie_always ||
                            (cookie->mode == dtls_cookie_unless_resumed &&
                             hqrt_server_lacks_share(hs)))) {
    // This hello leaves no state, so the secret must be there for the next.
    hs->hqrt.ticket_deferred = true;
    return false;
  }
  if (cookie != nullptr && cookie->hqrt_refusal != ssl_hqrt_refusal_none) {
    return false;  // The store has answered the hello before this one.
  }

  const HQRTCallbacks &callbacks = ssl->session_ctx->hqrt_callbacks;
  const ssl_hqrt_take_result_t result =
      callbacks.store == nullptr
          ? ssl_hqrt_take_other_store
          : callbacks.store->take(callbacks.store_arg, ssl, secret->secret,
                                  secret->id);
  hs->hqrt.store_pending = result == ssl_hqrt_take_pending;
  hs->hqrt.took_secret = result == ssl_hqrt_take_first_use;
  if (!hs->hqrt.store_pending && !hs->hqrt.took_secret) {
    ssl->s3->hqrt.refusal = RefusalFor(result);
  }
  return hs->hqrt.took_secret;
}

void hqrt_guard_early_data(SSL_HANDSHAKE *hs) {
  SSLImpl *const ssl = hs->ssl;
  HQRTConnection &state = ssl->s3->hqrt;
  ssl_early_data_reason_t &reason = ssl->s3->early_data_reason;
  if (hs->hqrt.ticket_deferred && reason != ssl_early_data_disabled) {
    reason = hs->early_data_offered ? ssl_early_data_hello_retry_request
                                    : ssl_early_data_peer_declined;
  }
  if (!hs->config->hqrt || !state.ticket) {
    return;
  }

  if (!hqrt_allows_early_data(
          hs, std::get<UniquePtr<SSLSession>>(*hs->pre_shared_key).get())) {
    state.refusal = ssl_hqrt_refusal_classical_ticket;
  } else if (reason == ssl_early_data_accepted && !hs->hqrt.took_secret) {
    // Nothing stops a stateless ticket from being used twice.
    state.refusal = ssl_hqrt_refusal_other_store;
  } else if (reason == ssl_early_data_accepted && !IsFresh(hs)) {
    state.refusal = ssl_hqrt_refusal_stale;
  }

  if (state.refusal != ssl_hqrt_refusal_none &&
      reason == ssl_early_data_accepted) {
    ssl->s3->early_data_accepted = false;
    reason = state.refusal == ssl_hqrt_refusal_stale
                 ? ssl_early_data_ticket_age_skew
                 : ssl_early_data_unsupported_for_session;
  }
}

BSSL_NAMESPACE_END
