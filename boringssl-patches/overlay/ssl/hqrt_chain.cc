// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// H15: a resumption shows no certificate, so a session and all that descend
// from it end with the first certificate of the peer's chain to expire.

#include <openssl/asn1.h>
#include <openssl/x509.h>

#include "internal.h"

BSSL_NAMESPACE_BEGIN
namespace {

// Zero stands for no record.
constexpr uint64_t kLongAgo = 1;

uint64_t FirstExpiry(const STACK_OF(X509) *chain) {
  uint64_t first = UINT64_MAX;
  for (size_t i = 0; i < sk_X509_num(chain); i++) {
    int64_t end;
    if (!ASN1_TIME_to_posix(X509_get0_notAfter(sk_X509_value(chain, i)),
                            &end) ||
        end <= 0) {
      return kLongAgo;
    }
    first = std::min<uint64_t>(first, end);
  }
  return first;
}

}  // namespace

void hqrt_end_session_at(SSLSession *session, uint64_t chain_expires) {
  session->hqrt.chain_expires = chain_expires;
  if (chain_expires != 0) {
    const uint64_t left =
        chain_expires - std::min(chain_expires, session->time);
    session->timeout = std::min<uint64_t>(session->timeout, left);
    session->auth_timeout = std::min<uint64_t>(session->auth_timeout, left);
  }
}

void hqrt_note_verified_chain(const SSL_HANDSHAKE *hs, SSLSession *session,
                              const X509_STORE_CTX *verified) {
  if (!hs->config->hqrt) {
    return;
  }
  // A callback may accept the peer's certificates without building a chain.
  const STACK_OF(X509) *chain = X509_STORE_CTX_get0_chain(verified);
  hqrt_end_session_at(session,
                      FirstExpiry(chain ? chain : session->x509_chain));
}

uint64_t hqrt_chain_expiry(const SSLSession *session) {
  if (session->hqrt.chain_expires != 0 || session->x509_chain == nullptr ||
      (!session->is_server && session->verify_result != X509_V_OK)) {
    return session->hqrt.chain_expires;
  }
  // Without a record the root is unknown, so the session is not renewed.
  return std::max(kLongAgo, std::min(FirstExpiry(session->x509_chain),
                                     session->time + session->timeout));
}

bool hqrt_has_expired_chain(const SSLImpl *ssl, const SSLSession *session) {
  const uint64_t expiry = hqrt_chain_expiry(session);
  return expiry != 0 && expiry <= hqrt_now(ssl);
}

BSSL_NAMESPACE_END
