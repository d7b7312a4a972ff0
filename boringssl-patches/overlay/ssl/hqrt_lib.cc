// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// The functions of <openssl/hqrt.h>.

#include <openssl/err.h>
#include <openssl/hqrt.h>

#include "internal.h"

using namespace bssl;

static bool set_config(std::optional<SSL_HQRT_CONFIG> *out,
                       const SSL_HQRT_CONFIG &config) {
  if (config.policy < ssl_hqrt_policy_off ||
      config.policy > ssl_hqrt_policy_require ||
      config.full_handshake_tickets > kMaxTickets ||
      config.resumption_tickets > kMaxTickets ||
      config.kem_tickets > SSL_HQRT_MAX_KEM_TICKETS) {
    OPENSSL_PUT_ERROR(SSL, SSL_R_INVALID_COMMAND);
    ERR_add_error_data(1, "HQRT: a setting is out of range");
    return false;
  }
  *out = config;
  return true;
}

void SSL_HQRT_CONFIG_init(SSL_HQRT_CONFIG *config) {
  *config = {};
  config->policy = ssl_hqrt_policy_prefer;
  config->compact_lifetime = 8 * 60 * 60;
  config->compact_hops = 32;
  config->full_handshake_tickets = 2;
  config->resumption_tickets = 1;
  config->kem_tickets = SSL_HQRT_MAX_KEM_TICKETS;
}

int SSL_CTX_set_hqrt(SSL_CTX *ctx, const SSL_HQRT_CONFIG *config) {
  return set_config(&FromOpaque(ctx)->hqrt, *config);
}

int SSL_set_hqrt(SSL *ssl, const SSL_HQRT_CONFIG *config) {
  SSLImpl *const impl = FromOpaque(ssl);
  if (!hqrt_may_configure(impl)) {
    OPENSSL_PUT_ERROR(SSL, ERR_R_SHOULD_NOT_HAVE_BEEN_CALLED);
    return 0;
  }
  return set_config(&impl->config->hqrt, *config);
}

int SSL_hqrt_offer_session(SSL *ssl, SSL_SESSION *session) {
  if (SSL_is_server(ssl) || !hqrt_may_configure(FromOpaque(ssl))) {
    OPENSSL_PUT_ERROR(SSL, ERR_R_SHOULD_NOT_HAVE_BEEN_CALLED);
    return 0;
  }
  return SSL_set_session(ssl, session);
}

void SSL_CTX_set_hqrt_ticket_key_cb(
    SSL_CTX *ctx, int (*cb)(void *arg, SSL_HQRT_TICKET_KEY *key, int seal),
    void *arg) {
  FromOpaque(ctx)->hqrt_callbacks.ticket_key = cb;
  FromOpaque(ctx)->hqrt_callbacks.ticket_key_arg = arg;
}

void SSL_CTX_set_hqrt_secret_store(SSL_CTX *ctx,
                                   const SSL_HQRT_SECRET_STORE *store,
                                   void *arg) {
  FromOpaque(ctx)->hqrt_callbacks.store = store;
  FromOpaque(ctx)->hqrt_callbacks.store_arg = arg;
}

void SSL_get_hqrt_status(const SSL *ssl, SSL_HQRT_STATUS *out) {
  const HQRTConnection &state = FromOpaque(ssl)->s3->hqrt;
  *out = {};
  out->mode = state.mode;
  if (state.ticket) {
    out->resumed_origin = state.ticket->origin;
  }
  out->refusal = state.refusal;
  out->failure = state.failure;
  out->kem_operations = state.kem_operations;
  out->early_data_offered = state.early_data_offered;
  const SSL_HANDSHAKE *const hs = FromOpaque(ssl)->s3->hs.get();
  out->holds_kem_key =
      !state.decapsulation_key.empty() ||
      (hs != nullptr &&
       std::any_of(hs->key_shares.begin(), hs->key_shares.end(),
                   [](const UniquePtr<SSLKeyShare> &share) {
                     return hqrt_find_group(share->GroupID()) != nullptr;
                   }));
}

void SSL_SESSION_get_hqrt_info(const SSL_SESSION *session,
                               SSL_HQRT_TICKET_INFO *out) {
  const HQRTTicketInfo &info = FromOpaque(session)->hqrt;
  *out = {};
  out->compact_deadline = info.compact_deadline;
  out->origin = info.origin;
  out->root_group = info.root_group;
  out->hops_left = info.hops_left;
  out->chain_expires = hqrt_chain_expiry(FromOpaque(session));
}

void SSL_hqrt_erase_kem_key(SSL *ssl) { hqrt_erase_all_keys(FromOpaque(ssl)); }
