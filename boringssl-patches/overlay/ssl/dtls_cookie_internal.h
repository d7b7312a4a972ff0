// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// The hooks through which the TLS 1.3 server calls the cookie exchange. Each
// leaves a connection alone if `DTLS_set_cookie_mode` was never called.

#ifndef OPENSSL_HEADER_SSL_DTLS_COOKIE_INTERNAL_H
#define OPENSSL_HEADER_SSL_DTLS_COOKIE_INTERNAL_H

#include <openssl/dtls_cookie.h>
#include <openssl/mem.h>
#include <openssl/ssl.h>

BSSL_NAMESPACE_BEGIN

struct SSL_HANDSHAKE;

struct DTLSCookieState {
  static constexpr bool kAllowUniquePtr = true;
  ~DTLSCookieState() { OPENSSL_cleanse(key, sizeof(key)); }

  dtls_cookie_mode_t mode = dtls_cookie_always;
  uint8_t key[DTLS_COOKIE_KEY_LENGTH] = {};
  bool sent = false;
  // requested_group is the key share that the HelloRetryRequest asks or asked
  // for, or zero if the first ClientHello had the right one.
  uint16_t requested_group = 0;
  // What became of early data on the first ClientHello.
  bool early_data_offered = false;
  uint8_t early_data_reason = 0, hqrt_refusal = 0;
};

// dtls_cookie_open checks the cookie of a second ClientHello, and brings the
// transcript, which must be empty, up to the HelloRetryRequest.
bool dtls_cookie_open(SSL_HANDSHAKE *hs, uint8_t *out_alert,
                      const SSL_CLIENT_HELLO *client_hello);

// dtls_cookie_decide takes in `*need_hrr` whether a key share is missing, and
// sets it if the client must return a cookie. It fails on a second ClientHello
// that is not what the HelloRetryRequest asked for.
bool dtls_cookie_decide(SSL_HANDSHAKE *hs, uint8_t *out_alert, bool *need_hrr);

// dtls_cookie_restore_outcome makes a second ClientHello report what became of
// the first one's early data.
void dtls_cookie_restore_outcome(SSL_HANDSHAKE *hs);

// dtls_cookie_send adds a HelloRetryRequest with a cookie to the flight.
// `hello_hash` is the transcript hash of the first ClientHello.
bool dtls_cookie_send(SSL_HANDSHAKE *hs, Span<const uint8_t> hello_hash);

BSSL_NAMESPACE_END

#endif  // OPENSSL_HEADER_SSL_DTLS_COOKIE_INTERNAL_H
