// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

#ifndef OPENSSL_HEADER_DTLS_COOKIE_H
#define OPENSSL_HEADER_DTLS_COOKIE_H

#include <openssl/base.h>

#if defined(__cplusplus)
extern "C" {
#endif


// The stateless cookie exchange of DTLS 1.3 servers (RFC 9147, section 5.1).
//
// The caller makes a new `SSL` for each ClientHello from an unknown client. If
// that answers with a cookie, the caller sends the answer and frees it. All
// that the handshake needs then travels in the cookie, and the `SSL` for the
// second ClientHello goes on from there. ECH and PAKEs are not supported.

#define DTLS_COOKIE_KEY_LENGTH 32

// DTLS_COOKIE_LIFETIME is the seconds for which a cookie is accepted.
#define DTLS_COOKIE_LIFETIME 60

enum dtls_cookie_mode_t BORINGSSL_ENUM_INT {
  // Answer with a cookie, unless a ticket is resumed and no HelloRetryRequest
  // is needed anyway. Until the handshake ends the client's address is then not
  // proved, and the caller must limit what it sends there.
  dtls_cookie_unless_resumed = 1,
  // Answer with a cookie.
  dtls_cookie_always = 2,
  // The ClientHello has the `message_seq` one, and must carry our cookie.
  dtls_cookie_expected = 3,
};

// DTLS_set_cookie_mode turns the exchange on for `ssl`. `key` authenticates the
// cookie, and the caller must derive it from a secret and the client's address.
// It returns one, or zero unless `ssl` is a DTLS 1.3-only server that has read
// nothing yet.
OPENSSL_EXPORT int DTLS_set_cookie_mode(
    SSL *ssl, enum dtls_cookie_mode_t mode,
    const uint8_t key[DTLS_COOKIE_KEY_LENGTH]);

// DTLS_sent_cookie returns one if `ssl` has answered with a cookie, after which
// its handshake cannot go on.
OPENSSL_EXPORT int DTLS_sent_cookie(const SSL *ssl);


#if defined(__cplusplus)
}  // extern C
#endif

#endif  // OPENSSL_HEADER_DTLS_COOKIE_H
