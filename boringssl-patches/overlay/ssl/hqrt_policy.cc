// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// H7, H8, H9 and H14: the rules that client and server apply alike.

#include <openssl/err.h>

#include "internal.h"

BSSL_NAMESPACE_BEGIN

uint64_t hqrt_now(const SSLImpl *ssl) {
  return ssl_ctx_get_current_time(ssl->ctx.get()).tv_sec;
}

bool hqrt_fail(SSLImpl *ssl, uint8_t *out_alert, uint8_t alert,
               ssl_hqrt_failure_t failure, const char *detail) {
  // Reason strings live in libcrypto, which is not patched, so borrow a reason
  // and attach the detail.
  OPENSSL_PUT_ERROR(SSL, failure == ssl_hqrt_failure_peer_misbehaved
                             ? SSL_R_ERROR_PARSING_EXTENSION
                             : SSL_R_CONNECTION_REJECTED);
  ERR_add_error_data(2, "HQRT: ", detail);
  ssl->s3->hqrt.failure = failure;
  *out_alert = alert;
  return false;
}

bool hqrt_may_configure(const SSLImpl *ssl) {
  const SSL_HANDSHAKE *const hs = ssl->s3->hs.get();
  return ssl->config != nullptr && hs != nullptr &&
         !ssl->s3->initial_handshake_complete &&
         (ssl->server ? hs->new_cipher == nullptr : hs->state == 0);
}

bool hqrt_refuses_classical(const SSL_HQRT_CONFIG &config) {
  return config.refuse_classical || config.policy >= ssl_hqrt_policy_require_pq;
}

bool hqrt_may_resume(const SSL_HANDSHAKE *hs, const HQRTTicketInfo &ticket) {
  const SSL_HQRT_CONFIG &config = *hs->config->hqrt;
  if (ticket.origin == ssl_hqrt_origin_classical) {
    return !hqrt_refuses_classical(config);
  }
  const auto &groups = hs->config->supported_group_list;
  if (std::find(groups.begin(), groups.end(), ticket.root_group) ==
      groups.end()) {
    return false;
  }
  // A stored session may be damaged. Its origin is only as good as its root.
  if (ticket.origin == ssl_hqrt_origin_hqrt) {
    return hqrt_is_hybrid_group(ticket.root_group) &&
           config.policy != ssl_hqrt_policy_off;
  }
  return hqrt_find_group(ticket.root_group) != nullptr &&
         config.policy != ssl_hqrt_policy_require;
}

bool hqrt_allows_early_data(const SSL_HANDSHAKE *hs,
                            const SSLSession *session) {
  return !hs->config->hqrt || hs->config->hqrt->classical_early_data ||
         session->hqrt.origin != ssl_hqrt_origin_classical;
}

bool hqrt_check_policy(SSL_HANDSHAKE *hs, uint8_t *out_alert,
                       uint16_t group_id) {
  SSLImpl *const ssl = hs->ssl;
  if (!hs->config->hqrt || ssl->s3->hqrt.mode != ssl_hqrt_mode_none) {
    return true;
  }
  if (hs->config->hqrt->policy == ssl_hqrt_policy_require) {
    return hqrt_fail(ssl, out_alert, SSL_AD_MISSING_EXTENSION,
                     ssl_hqrt_failure_peer_lacks_hqrt,
                     "the policy requires HQRT");
  }
  if (hqrt_refuses_classical(*hs->config->hqrt) &&
      hqrt_find_group(group_id) == nullptr) {
    return hqrt_fail(ssl, out_alert, SSL_AD_INSUFFICIENT_SECURITY,
                     ssl_hqrt_failure_peer_is_classical,
                     "the policy requires a post-quantum group");
  }
  return true;
}

void hqrt_record_origin(SSL_HANDSHAKE *hs) {
  if (!hs->config->hqrt) {
    return;
  }
  const SSLImpl *const ssl = hs->ssl;
  const HQRTConnection &state = ssl->s3->hqrt;
  const uint16_t group_id = hs->new_session->group_id;
  const uint16_t max_hops = hs->config->hqrt->compact_hops;
  const uint64_t latest = hqrt_now(ssl) + hs->config->hqrt->compact_lifetime;

  HQRTTicketInfo info;
  switch (state.mode) {
    case ssl_hqrt_mode_kem:
      info.origin = ssl_hqrt_origin_hqrt;
      info.root_group = group_id;
      info.hops_left = max_hops;
      info.compact_deadline = latest;
      break;

    case ssl_hqrt_mode_inherit:
      // Both sides reach this mode only with a hop to spend.
      info.origin = ssl_hqrt_origin_hqrt;
      info.root_group = state.ticket->root_group;
      info.hops_left = std::min(state.ticket->hops_left, max_hops) - 1;
      info.compact_deadline = std::min(state.ticket->compact_deadline, latest);
      break;

    case ssl_hqrt_mode_none:
      if (hqrt_find_group(group_id) != nullptr &&
          !(ssl->s3->session_reused &&
            state.ticket->origin == ssl_hqrt_origin_classical)) {
        info.origin = ssl_hqrt_origin_pq;
        info.root_group = group_id;
      }
      break;
  }
  hs->new_session->hqrt = info;
  if (ssl->s3->session_reused && state.ticket) {
    hqrt_end_session_at(hs->new_session.get(), state.ticket->chain_expires);
  }
}

BSSL_NAMESPACE_END
