// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// Entry points for tests. The build script never defines HQRT_TEST_HOOKS for a
// release build.

#if defined(HQRT_TEST_HOOKS)

#include <openssl/digest.h>

#include "internal.h"

using namespace bssl;

static thread_local bool g_leak_secrets = false;

void bssl::hqrt_test_leak(const SSLImpl *ssl, const char *label,
                          Span<const uint8_t> secret) {
  if (g_leak_secrets) {
    ssl_log_secret(ssl, label, secret);
  }
}

extern "C" {

// HQRT_test_leak_secrets makes this thread's connections add their classical
// shared secret and their RMS to the key log.
void HQRT_test_leak_secrets() { g_leak_secrets = true; }

struct HQRT_TEST_SCHEDULE {
  uint8_t psk[48], client_random[32], classical_secret[32], kem_secret[32];
  uint8_t rms[48], ticket_secret[32], nonce[1];
  uint8_t has_ticket_secret;
  uint8_t out_hikm[48], out_handshake_secret[48], out_hrms[48], out_psk[48];
};

// HQRT_test_key_schedule runs a handshake's own code on fixed inputs, in mode
// kem on X25519MLKEM768. `ssl` must be new.
int HQRT_test_key_schedule(SSL *opaque, uint16_t suite,
                           HQRT_TEST_SCHEDULE *io) {
  SSLImpl *const ssl = FromOpaque(opaque);
  SSL_HANDSHAKE *const hs = ssl->s3->hs.get();
  ssl->s3->version = SSL_is_dtls(ssl) ? DTLS1_3_VERSION : TLS1_3_VERSION;
  ssl->s3->hqrt.mode = ssl_hqrt_mode_kem;
  OPENSSL_memcpy(ssl->s3->client_random, io->client_random, 32);
  hs->new_cipher = SSL_get_cipher_by_value(suite);
  if (!ssl_get_new_session(hs)) {
    return 0;
  }
  SSLSession *const session = hs->new_session.get();
  session->cipher = hs->new_cipher;
  session->group_id = SSL_GROUP_X25519_MLKEM768;
  const EVP_MD *digest = ssl_session_get_digest(session);
  const size_t len = EVP_MD_size(digest);
  session->secret.CopyFrom(Span(io->rms, len));

  uint8_t shared_secret[64];
  OPENSSL_memcpy(shared_secret, io->kem_secret, 32);
  OPENSSL_memcpy(shared_secret + 32, io->classical_secret, 32);
  const auto ticket_secret =
      Span(io->ticket_secret, io->has_ticket_secret ? 32 : 0);
  HQRTSecret hikm, hrms;
  if (!hqrt_derive_hikm(&hikm, digest, io->client_random, io->classical_secret,
                        io->kem_secret) ||
      !hqrt_derive_hrms(&hrms, digest, io->nonce, session->secret,
                        ticket_secret) ||
      !tls13_init_key_schedule(hs, Span(io->psk, len)) ||
      !hqrt_derive_handshake_secret(hs, shared_secret) ||
      !hqrt_derive_session_psk(ssl, session, io->nonce, ticket_secret)) {
    return 0;
  }
  OPENSSL_memcpy(io->out_hikm, hikm.data(), len);
  OPENSSL_memcpy(io->out_handshake_secret, hs->secret.data(), len);
  OPENSSL_memcpy(io->out_hrms, hrms.data(), len);
  OPENSSL_memcpy(io->out_psk, session->secret.data(), len);
  return 1;
}

}  // extern "C"

#endif  // HQRT_TEST_HOOKS
