// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// The stateless cookie exchange of DTLS 1.3 (RFC 9147, section 5.1).
//
//   struct {
//     uint64 issued;           // POSIX time
//     uint16 cipher_suite;
//     uint16 requested_group;  // or zero
//     uint8 early_data_offered, early_data_reason, hqrt_refusal;
//     opaque hello_hash[Hash.length];
//     opaque tag[16];          // HMAC-SHA-256 of the above, truncated
//   } Cookie;
//
// Only the server that made a cookie reads it, so it has no version.

#include <openssl/bytestring.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/sha2.h>

#include "internal.h"

BSSL_NAMESPACE_BEGIN
namespace {

constexpr size_t kTagLen = 16;
constexpr size_t kMaxCookieLen = 15 + EVP_MAX_MD_SIZE + kTagLen;

DTLSCookieState *State(const SSLImpl *ssl) {
  return SSL_is_dtls(ssl) ? ssl->d1->cookie.get() : nullptr;
}

bool ComputeTag(uint8_t out[SHA256_DIGEST_LENGTH], const DTLSCookieState &state,
                Span<const uint8_t> contents) {
  unsigned unused_len;
  return HMAC(EVP_sha256(), state.key, sizeof(state.key), contents.data(),
              contents.size(), out, &unused_len) != nullptr;
}

bool Refuse(uint8_t *out_alert, const char *detail) {
  OPENSSL_PUT_ERROR(SSL, SSL_R_INVALID_MESSAGE);
  ERR_add_error_data(1, detail);
  *out_alert = SSL_AD_ILLEGAL_PARAMETER;
  return false;
}

// BuildRequest gives the same bytes before and after the round trip, apart from
// `message_seq`, which the transcript leaves out.
bool BuildRequest(SSL_HANDSHAKE *hs, Array<uint8_t> *out,
                  Span<const uint8_t> cookie) {
  const SSLImpl *const ssl = hs->ssl;
  const uint16_t group = State(ssl)->requested_group;
  ScopedCBB cbb;
  CBB body, extensions, extension, value;
  if (!ssl->method->init_message(ssl, cbb.get(), &body, SSL3_MT_SERVER_HELLO) ||
      !CBB_add_u16(&body, DTLS1_2_VERSION) ||
      !CBB_add_bytes(&body, kHelloRetryRequest, SSL3_RANDOM_SIZE) ||
      !CBB_add_u8(&body, 0 /* no session ID */) ||
      !CBB_add_u16(&body, SSL_CIPHER_get_protocol_id(hs->new_cipher)) ||
      !CBB_add_u8(&body, 0 /* no compression */) ||
      !CBB_add_u16_length_prefixed(&body, &extensions) ||
      !CBB_add_u16(&extensions, TLSEXT_TYPE_supported_versions) ||
      !CBB_add_u16(&extensions, 2 /* length */) ||
      !CBB_add_u16(&extensions, ssl->s3->version)) {
    return false;
  }
  if (group != 0 && (!CBB_add_u16(&extensions, TLSEXT_TYPE_key_share) ||
                     !CBB_add_u16(&extensions, 2 /* length */) ||
                     !CBB_add_u16(&extensions, group))) {
    return false;
  }
  return CBB_add_u16(&extensions, TLSEXT_TYPE_cookie) &&
         CBB_add_u16_length_prefixed(&extensions, &extension) &&
         CBB_add_u16_length_prefixed(&extension, &value) &&
         CBB_add_bytes(&value, cookie.data(), cookie.size()) &&
         ssl->method->finish_message(ssl, cbb.get(), out);
}

// FollowClientRecords numbers our plaintext records as the client's, so that no
// number repeats although each answer comes from a new `SSL`.
void FollowClientRecords(SSLImpl *ssl) {
  ssl->d1->write_epoch.next_record =
      DTLSRecordNumber(0, ssl->d1->read_epoch.bitmap.max_seq_num());
}

}  // namespace

bool dtls_cookie_open(SSL_HANDSHAKE *hs, uint8_t *out_alert,
                      const SSL_CLIENT_HELLO *client_hello) {
  SSLImpl *const ssl = hs->ssl;
  DTLSCookieState *const state = State(ssl);
  if (state == nullptr) {
    return true;
  }
  FollowClientRecords(ssl);
  if (state->mode != dtls_cookie_expected) {
    return true;
  }

  CBS extension, cookie, contents;
  uint8_t tag[SHA256_DIGEST_LENGTH];
  if (!ssl_client_hello_get_extension(client_hello, &extension,
                                      TLSEXT_TYPE_cookie) ||
      !CBS_get_u16_length_prefixed(&extension, &cookie) ||
      CBS_len(&extension) != 0 || CBS_len(&cookie) < kTagLen) {
    return Refuse(out_alert, "the second ClientHello has no cookie");
  }
  const Span<const uint8_t> whole = cookie;
  uint64_t issued;
  uint16_t cipher_suite;
  uint8_t early_data_offered;
  if (!CBS_get_bytes(&cookie, &contents, whole.size() - kTagLen) ||
      !ComputeTag(tag, *state, contents) ||
      CRYPTO_memcmp(tag, CBS_data(&cookie), kTagLen) != 0 ||
      !CBS_get_u64(&contents, &issued) ||
      !CBS_get_u16(&contents, &cipher_suite) ||
      !CBS_get_u16(&contents, &state->requested_group) ||
      !CBS_get_u8(&contents, &early_data_offered) ||
      !CBS_get_u8(&contents, &state->early_data_reason) ||
      !CBS_get_u8(&contents, &state->hqrt_refusal) ||
      // A time in the future wraps around, and fails too.
      hqrt_now(ssl) - issued > DTLS_COOKIE_LIFETIME) {
    return Refuse(out_alert, "the cookie is not ours, or has expired");
  }
  state->early_data_offered = early_data_offered != 0;
  // RFC 8446, sections 4.1.4 and 4.2.10.
  if (cipher_suite != SSL_CIPHER_get_protocol_id(hs->new_cipher) ||
      hs->early_data_offered) {
    return Refuse(out_alert, "the second ClientHello differs from the first");
  }

  // RFC 8446, section 4.4.1.
  ScopedCBB cbb;
  CBB body;
  Array<uint8_t> message_hash, request;
  *out_alert = SSL_AD_INTERNAL_ERROR;
  ssl->s3->used_hello_retry_request = true;
  return ssl->method->init_message(ssl, cbb.get(), &body,
                                   SSL3_MT_MESSAGE_HASH) &&
         CBB_add_bytes(&body, CBS_data(&contents), CBS_len(&contents)) &&
         ssl->method->finish_message(ssl, cbb.get(), &message_hash) &&
         BuildRequest(hs, &request, whole) &&
         hs->transcript.Update(message_hash) && hs->transcript.Update(request);
}

bool dtls_cookie_decide(SSL_HANDSHAKE *hs, uint8_t *out_alert, bool *need_hrr) {
  const SSLImpl *const ssl = hs->ssl;
  DTLSCookieState *const state = State(ssl);
  if (state == nullptr) {
    return true;
  }
  if (ssl->s3->ech_status == ssl_ech_accepted || hs->pake_verifier != nullptr) {
    return Refuse(out_alert, "a cookie cannot carry ECH or a PAKE");
  }
  const uint16_t group = hs->new_session->group_id;
  if (state->mode == dtls_cookie_expected) {
    return (!*need_hrr &&
            (state->requested_group == 0 || state->requested_group == group)) ||
           Refuse(out_alert, "the second ClientHello has the wrong key share");
  }
  state->requested_group = *need_hrr ? group : 0;
  *need_hrr |= state->mode == dtls_cookie_always || !ssl->s3->session_reused;
  return true;
}

void dtls_cookie_restore_outcome(SSL_HANDSHAKE *hs) {
  SSLImpl *const ssl = hs->ssl;
  const DTLSCookieState *const state = State(ssl);
  if (state != nullptr && state->mode == dtls_cookie_expected) {
    ssl->s3->early_data_reason =
        static_cast<ssl_early_data_reason_t>(state->early_data_reason);
    ssl->s3->hqrt.early_data_offered = state->early_data_offered;
    ssl->s3->hqrt.refusal =
        static_cast<ssl_hqrt_refusal_t>(state->hqrt_refusal);
  }
}

bool dtls_cookie_send(SSL_HANDSHAKE *hs, Span<const uint8_t> hello_hash) {
  SSLImpl *const ssl = hs->ssl;
  DTLSCookieState *const state = State(ssl);
  uint8_t cookie[kMaxCookieLen], tag[SHA256_DIGEST_LENGTH];
  CBB cbb;
  Array<uint8_t> request;
  state->sent =
      CBB_init_fixed(&cbb, cookie, sizeof(cookie)) &&
      CBB_add_u64(&cbb, hqrt_now(ssl)) &&
      CBB_add_u16(&cbb, SSL_CIPHER_get_protocol_id(hs->new_cipher)) &&
      CBB_add_u16(&cbb, state->requested_group) &&
      CBB_add_u8(&cbb, hs->early_data_offered) &&
      CBB_add_u8(&cbb, ssl->s3->early_data_reason) &&
      CBB_add_u8(&cbb, ssl->s3->hqrt.refusal) &&
      CBB_add_bytes(&cbb, hello_hash.data(), hello_hash.size()) &&
      ComputeTag(tag, *state, Span(cookie, CBB_len(&cbb))) &&
      CBB_add_bytes(&cbb, tag, kTagLen) &&
      BuildRequest(hs, &request, Span(cookie, CBB_len(&cbb))) &&
      ssl->method->add_message(ssl, std::move(request));
  return state->sent;
}

BSSL_NAMESPACE_END

using namespace bssl;

int DTLS_set_cookie_mode(SSL *ssl, enum dtls_cookie_mode_t mode,
                         const uint8_t key[DTLS_COOKIE_KEY_LENGTH]) {
  SSLImpl *const impl = FromOpaque(ssl);
  // DTLS 1.2 would go past the exchange.
  if (!SSL_is_dtls(impl) || !impl->server || impl->s3->version != 0 ||
      impl->d1->cookie != nullptr || !impl->d1->records_to_ack.empty() ||
      SSL_get_min_proto_version(ssl) != DTLS1_3_VERSION ||
      mode < dtls_cookie_unless_resumed || mode > dtls_cookie_expected) {
    OPENSSL_PUT_ERROR(SSL, ERR_R_SHOULD_NOT_HAVE_BEEN_CALLED);
    return 0;
  }
  impl->d1->cookie = MakeUnique<DTLSCookieState>();
  if (impl->d1->cookie == nullptr) {
    return 0;
  }
  impl->d1->cookie->mode = mode;
  OPENSSL_memcpy(impl->d1->cookie->key, key, DTLS_COOKIE_KEY_LENGTH);
  if (mode == dtls_cookie_expected) {
    impl->d1->handshake_read_seq = impl->d1->handshake_write_seq = 1;
  }
  return 1;
}

int DTLS_sent_cookie(const SSL *ssl) {
  const DTLSCookieState *const state = State(FromOpaque(ssl));
  return state != nullptr && state->sent;
}
