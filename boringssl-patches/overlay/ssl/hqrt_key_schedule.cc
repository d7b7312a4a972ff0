// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// H6: the two places where HQRT changes the key schedule of RFC 8446.

#include <openssl/digest.h>
#include <openssl/hmac.h>
#include <openssl/mem.h>

#include "internal.h"

BSSL_NAMESPACE_BEGIN
namespace {

constexpr std::string_view kHIKMLabel = "HQRT-v1";
constexpr std::string_view kHRMSLabel = "HRMS";

// Extract is HKDF-Extract(salt1 || salt2, ikm1 || ikm2), which RFC 5869 defines
// as HMAC keyed with the salt. Streaming spares a copy of the secrets.
bool Extract(HQRTSecret *out, const EVP_MD *digest, Span<const uint8_t> salt1,
             Span<const uint8_t> salt2, Span<const uint8_t> ikm1,
             Span<const uint8_t> ikm2) {
  // The longest salt is a 255-byte ticket nonce and its label.
  InplaceVector<uint8_t, 255 + kHRMSLabel.size()> salt;
  ScopedHMAC_CTX hmac;
  out->ResizeForOverwrite(EVP_MD_size(digest));
  return salt.TryCopyFrom(salt1) && salt.TryAppend(salt2) &&
         HMAC_Init_ex(hmac.get(), salt.data(), salt.size(), digest, nullptr) &&
         HMAC_Update(hmac.get(), ikm1.data(), ikm1.size()) &&
         HMAC_Update(hmac.get(), ikm2.data(), ikm2.size()) &&
         HMAC_Final(hmac.get(), out->data(), nullptr);
}

struct WipedSecret : HQRTSecret {
  ~WipedSecret() { OPENSSL_cleanse(data(), size()); }
};

}  // namespace

bool hqrt_derive_hikm(HQRTSecret *out, const EVP_MD *digest,
                      Span<const uint8_t> client_random,
                      Span<const uint8_t> classical_secret,
                      Span<const uint8_t> kem_secret) {
  // Equation 9.
  return Extract(out, digest, StringAsBytes(kHIKMLabel), client_random,
                 classical_secret, kem_secret);
}

bool hqrt_derive_hrms(HQRTSecret *out, const EVP_MD *digest,
                      Span<const uint8_t> nonce, Span<const uint8_t> rms,
                      Span<const uint8_t> ticket_secret) {
  // Equation 5.
  return Extract(out, digest, nonce, StringAsBytes(kHRMSLabel), rms,
                 ticket_secret);
}

bool hqrt_derive_handshake_secret(SSL_HANDSHAKE *hs,
                                  Span<const uint8_t> shared_secret) {
  const SSLImpl *const ssl = hs->ssl;
  const HQRTGroup *group = hqrt_find_group(hs->new_session->group_id);
  const std::optional<HQRTGroup::Halves> halves =
      group ? group->Split(shared_secret, group->kem->secret_len)
            : HQRTGroup::Halves{shared_secret, {}};
  if (!halves) {
    return false;
  }
  HQRT_TEST_LEAK(ssl, "HQRT_TEST_CLASSICAL_SECRET", halves->classical);
  if (ssl->s3->hqrt.mode != ssl_hqrt_mode_kem) {
    return tls13_advance_key_schedule(hs, shared_secret);
  }

  // Equation 10. Once ECH is accepted, `client_random` is the inner one.
  WipedSecret hikm;
  return hqrt_derive_hikm(&hikm, hs->transcript.Digest(),
                          ssl->s3->client_random, halves->classical,
                          halves->kem) &&
         tls13_advance_key_schedule(hs, hikm);
}

bool hqrt_derive_session_psk(SSLImpl *ssl, SSLSession *session,
                             Span<const uint8_t> nonce,
                             Span<const uint8_t> ticket_secret) {
  HQRT_TEST_LEAK(ssl, "HQRT_TEST_RESUMPTION_SECRET", session->secret);
  if (ssl->s3->hqrt.mode != ssl_hqrt_mode_none) {
    WipedSecret hrms;
    if (!hqrt_derive_hrms(&hrms, ssl_session_get_digest(session), nonce,
                          session->secret, ticket_secret)) {
      return false;
    }
    session->secret.CopyFrom(hrms);
  }
  // Equation 11. The PSK overwrites the HRMS, so no session holds it (H7).
  return tls13_derive_session_psk(session, nonce, SSL_is_dtls(ssl));
}

BSSL_NAMESPACE_END
