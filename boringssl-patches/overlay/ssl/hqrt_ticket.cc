// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// H15: how a session is serialized and sealed into a ticket.
//
//   struct {
//     uint8 version = 1;
//     opaque key_name[8];
//     opaque nonce[12];
//     opaque sealed_session[];  // AES-256-GCM-SIV, with `BuildAD`
//   } Ticket;

#include <openssl/aead.h>
#include <openssl/bytestring.h>
#include <openssl/digest.h>
#include <openssl/err.h>
#include <openssl/hkdf.h>
#include <openssl/mem.h>
#include <openssl/rand.h>
#include <openssl/sha2.h>

#include "../crypto/bytestring/internal.h"
#include "internal.h"

BSSL_NAMESPACE_BEGIN
namespace {

constexpr uint8_t kTicketVersion = 1;
constexpr uint8_t kInfoVersion = 1;
constexpr size_t kNonceLen = 12;
constexpr size_t kDigestLen = 16;
constexpr std::string_view kDefaultKeyLabel = "HQRT ticket key";

struct WipedKey : SSL_HQRT_TICKET_KEY {
  WipedKey() : SSL_HQRT_TICKET_KEY() {}
  ~WipedKey() { OPENSSL_cleanse(secret, sizeof(secret)); }
};

bool DeriveDefaultKey(WipedKey *out, const TicketKey &key) {
  OPENSSL_memcpy(out->name, key.name, sizeof(out->name));
  const Span<const uint8_t> label = StringAsBytes(kDefaultKeyLabel);
  return HKDF(out->secret, sizeof(out->secret), EVP_sha256(), key.aes_key,
              sizeof(key.aes_key), key.hmac_key, sizeof(key.hmac_key),
              label.data(), label.size());
}

// FindKey gets the current key, or the one that `key->name` names.
bool FindKey(SSLContext *ctx, WipedKey *key, bool seal) {
  const HQRTCallbacks &callbacks = ctx->hqrt_callbacks;
  if (callbacks.ticket_key != nullptr) {
    return callbacks.ticket_key(callbacks.ticket_key_arg, key, seal) == 1;
  }
  if (!ssl_ctx_rotate_ticket_encryption_key(ctx)) {
    return false;
  }
  MutexReadLock lock(&ctx->lock);
  for (const TicketKey *candidate :
       {ctx->ticket_key_current.get(), ctx->ticket_key_prev.get()}) {
    if (candidate != nullptr &&
        (seal ||
         OPENSSL_memcmp(candidate->name, key->name, sizeof(key->name)) == 0)) {
      return DeriveDefaultKey(key, *candidate);
    }
  }
  return false;
}

bool InitAEAD(EVP_AEAD_CTX *aead, const WipedKey &key) {
  return EVP_AEAD_CTX_init(aead, EVP_aead_aes_256_gcm_siv(), key.secret,
                           sizeof(key.secret), EVP_AEAD_DEFAULT_TAG_LENGTH,
                           nullptr);
}

struct WipedAEAD : ScopedEVP_AEAD_CTX {
  // `EVP_AEAD_CTX_cleanup` leaves the key schedule on the stack.
  ~WipedAEAD() {
    Reset();
    OPENSSL_cleanse(&get()->state, sizeof(get()->state));
  }
};

// BuildAD binds a ticket to the transport, the client-authentication setting
// and the host name, at no cost in bytes.
bool BuildAD(const SSL_HANDSHAKE *hs, Array<uint8_t> *out) {
  const SSLImpl *const ssl = hs->ssl;
  const uint8_t transport = SSL_is_quic(ssl) ? 1 : SSL_is_dtls(ssl) ? 2 : 0;
  const Span<const uint8_t> context = ssl_handshake_session_id_context(hs);
  ScopedCBB cbb;
  CBB child;
  if (!CBB_init(cbb.get(), 64) || !CBB_add_u8(cbb.get(), kTicketVersion) ||
      !CBB_add_u8(cbb.get(), transport) ||
      !CBB_add_u8(cbb.get(), hs->config->verify_mode) ||
      !CBB_add_u8_length_prefixed(cbb.get(), &child) ||
      !CBB_add_bytes(&child, context.data(), context.size())) {
    return false;
  }
  for (const char *c = ssl->s3->hostname.get(); c != nullptr && *c; c++) {
    if (!CBB_add_u8(cbb.get(), OPENSSL_tolower(static_cast<uint8_t>(*c)))) {
      return false;
    }
  }
  return CBBFinishArray(cbb.get(), out);
}

// Shorten stands in for a value that is only ever compared with the server's
// own, so that a long one does not push the ticket past 240 bytes.
InplaceVector<uint8_t, kDigestLen> Shorten(Span<const uint8_t> value) {
  uint8_t digest[SHA256_DIGEST_LENGTH];
  if (value.size() >= kDigestLen) {
    SHA256(value.data(), value.size(), digest);
    value = Span(digest).first(kDigestLen);
  }
  InplaceVector<uint8_t, kDigestLen> result;
  result.CopyFrom(value);
  return result;
}

// Restore makes `stored` equal to `current` if, and only if, it stands for it.
bool Restore(Array<uint8_t> *stored, Span<const uint8_t> current) {
  if (stored->size() < kDigestLen) {
    return true;
  }
  const auto shortened = Shorten(current);
  if (Span<const uint8_t>(*stored) == Span<const uint8_t>(shortened)) {
    return stored->CopyFrom(current);
  }
  // A digest must not pass for a value that happens to have the same bytes.
  return Span<const uint8_t>(*stored) != current ||
         stored->Init(current.size() + 1);
}

// ShortenChain cuts a long client chain down to its leaf. Resumption does not
// verify it again, and a few ML-DSA certificates would push the next
// ClientHello past the 16 kB that servers read.
void ShortenChain(STACK_OF(CRYPTO_BUFFER) *chain) {
  constexpr size_t kMaxWholeChain = 4096;
  size_t len = 0;
  for (size_t i = 0; i < sk_CRYPTO_BUFFER_num(chain); i++) {
    len += CRYPTO_BUFFER_len(sk_CRYPTO_BUFFER_value(chain, i));
  }
  while (len > kMaxWholeChain && sk_CRYPTO_BUFFER_num(chain) > 1) {
    CRYPTO_BUFFER_free(sk_CRYPTO_BUFFER_pop(chain));
  }
}

bool SerializeForTicket(SSL_HANDSHAKE *hs, Array<uint8_t> *out,
                        const SSLSession *session) {
  UniquePtr<SSLSession> copy =
      SSL_SESSION_dup(session, SSL_SESSION_INCLUDE_NONAUTH);
  if (copy == nullptr ||
      !copy->early_alpn.CopyFrom(Shorten(session->early_alpn)) ||
      !copy->quic_early_data_context.CopyFrom(
          Shorten(session->quic_early_data_context))) {
    return false;
  }
  copy->ticket_age_add_valid = session->ticket_age_add_valid;
  copy->sid_ctx.clear();  // It is in the associated data.
  hqrt_name_store(hs, &copy->hqrt);
  ShortenChain(copy->certs.get());

  uint8_t *bytes;
  size_t len;
  if (!SSL_SESSION_to_bytes_for_ticket(copy.get(), &bytes, &len)) {
    return false;
  }
  out->Reset(bytes, len);
  return true;
}

bool SerializeLabel(CBB *out, CBS_ASN1_TAG tag, const HQRTTicketInfo &info) {
  if (info.origin == ssl_hqrt_origin_classical && !info.has_store) {
    return true;
  }
  CBB child, body;
  if (!CBB_add_asn1(out, &child, tag) ||
      !CBB_add_asn1(&child, &body, CBS_ASN1_OCTETSTRING) ||
      !CBB_add_u8(&body, kInfoVersion) || !CBB_add_u8(&body, info.origin) ||
      !CBB_add_u16(&body, info.root_group) ||
      !CBB_add_u16(&body, info.hops_left) ||
      !CBB_add_u64(&body, info.compact_deadline)) {
    return false;
  }
  if (info.has_store &&
      (!CBB_add_bytes(&body, info.store_name.data(), info.store_name.size()) ||
       !CBB_add_bytes(&body, info.store_epoch.data(),
                      info.store_epoch.size()))) {
    return false;
  }
  return CBB_flush(out);
}

bool ParseLabel(CBS *in, CBS_ASN1_TAG tag, HQRTTicketInfo *out) {
  CBS body;
  int present;
  if (!CBS_get_optional_asn1_octet_string(in, &body, &present, tag)) {
    return false;
  }
  if (!present) {
    return true;
  }
  uint8_t version, origin;
  if (!CBS_get_u8(&body, &version) || version != kInfoVersion ||
      !CBS_get_u8(&body, &origin) || origin > ssl_hqrt_origin_hqrt ||
      !CBS_get_u16(&body, &out->root_group) ||
      !CBS_get_u16(&body, &out->hops_left) ||
      !CBS_get_u64(&body, &out->compact_deadline)) {
    return false;
  }
  out->origin = static_cast<ssl_hqrt_origin_t>(origin);
  out->has_store = CBS_len(&body) != 0;
  return !out->has_store || (CBS_copy_bytes(&body, out->store_name.data(),
                                            out->store_name.size()) &&
                             CBS_copy_bytes(&body, out->store_epoch.data(),
                                            out->store_epoch.size()) &&
                             CBS_len(&body) == 0);
}

}  // namespace

bool hqrt_serialize_info(CBB *out, CBS_ASN1_TAG tag,
                         const HQRTTicketInfo &info) {
  CBB child;
  return SerializeLabel(out, tag, info) &&
         (info.chain_expires == 0 ||
          (CBB_add_asn1(out, &child, tag + 1) &&
           CBB_add_asn1_uint64(&child, info.chain_expires) && CBB_flush(out)));
}

bool hqrt_parse_info(CBS *in, CBS_ASN1_TAG tag, HQRTTicketInfo *out) {
  return ParseLabel(in, tag, out) &&
         CBS_get_optional_asn1_uint64(in, &out->chain_expires, tag + 1, 0);
}

bool hqrt_seal_ticket(SSL_HANDSHAKE *hs, CBB *out, const SSLSession *session) {
  WipedKey key;
  if (!FindKey(hs->ssl->session_ctx.get(), &key, /*seal=*/true)) {
    return true;
  }
  Array<uint8_t> plaintext, ad;
  if (!SerializeForTicket(hs, &plaintext, session) || !BuildAD(hs, &ad)) {
    return false;
  }
  const size_t max_len = plaintext.size() + EVP_AEAD_MAX_OVERHEAD;
  if (1 + sizeof(key.name) + kNonceLen + max_len > 0xffff) {
    return true;  // The client's certificate chain does not fit in a ticket.
  }

  uint8_t nonce[kNonceLen], *sealed;
  size_t sealed_len;
  WipedAEAD aead;
  return RAND_bytes(nonce, sizeof(nonce)) && InitAEAD(aead.get(), key) &&
         CBB_add_u8(out, kTicketVersion) &&
         CBB_add_bytes(out, key.name, sizeof(key.name)) &&
         CBB_add_bytes(out, nonce, sizeof(nonce)) &&
         CBB_reserve(out, &sealed, max_len) &&
         EVP_AEAD_CTX_seal(aead.get(), sealed, &sealed_len, max_len, nonce,
                           sizeof(nonce), plaintext.data(), plaintext.size(),
                           ad.data(), ad.size()) &&
         CBB_did_write(out, sealed_len);
}

UniquePtr<SSLSession> hqrt_open_ticket(SSL_HANDSHAKE *hs,
                                       Span<const uint8_t> ticket) {
  SSLImpl *const ssl = hs->ssl;
  CBS sealed = ticket, nonce;
  uint8_t version;
  WipedKey key;
  WipedAEAD aead;
  Array<uint8_t> plaintext, ad;
  size_t len;
  UniquePtr<SSLSession> session;
  if (CBS_get_u8(&sealed, &version) && version == kTicketVersion &&
      CBS_copy_bytes(&sealed, key.name, sizeof(key.name)) &&
      CBS_get_bytes(&sealed, &nonce, kNonceLen) &&
      FindKey(ssl->session_ctx.get(), &key, /*seal=*/false) &&
      InitAEAD(aead.get(), key) && BuildAD(hs, &ad) &&
      plaintext.InitForOverwrite(CBS_len(&sealed)) &&
      EVP_AEAD_CTX_open(aead.get(), plaintext.data(), &len, plaintext.size(),
                        CBS_data(&nonce), CBS_len(&nonce), CBS_data(&sealed),
                        CBS_len(&sealed), ad.data(), ad.size())) {
    session.reset(FromOpaque(
        SSL_SESSION_from_bytes(plaintext.data(), len, ssl->ctx.get())));
  }
  if (session == nullptr || hqrt_has_expired_chain(ssl, session.get()) ||
      !session->sid_ctx.TryCopyFrom(ssl_handshake_session_id_context(hs)) ||
      !Restore(&session->early_alpn, ssl->s3->alpn_selected) ||
      !Restore(&session->quic_early_data_context,
               hs->config->quic_early_data_context)) {
    ERR_clear_error();
    return nullptr;
  }
  return session;
}

BSSL_NAMESPACE_END
