// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// H1: the post-quantum groups, with liboqs as their KEM.

#include <openssl/bytestring.h>
#include <openssl/err.h>
#include <openssl/rand.h>

#include <oqs/oqs.h>

#include "../crypto/bytestring/internal.h"
#include "internal.h"

BSSL_NAMESPACE_BEGIN
namespace {

template <auto function, typename... Args>
bool Succeeds(Args... args) {
  return function(args...) == OQS_SUCCESS;
}

// These entry points choose the vectorized code at run time.
#define OQS_KEM_ROW(name)                                                      \
  {                                                                            \
    OQS_KEM_##name##_length_public_key, OQS_KEM_##name##_length_secret_key,    \
        OQS_KEM_##name##_length_ciphertext,                                    \
        OQS_KEM_##name##_length_shared_secret,                                 \
        Succeeds<OQS_KEM_##name##_keypair>, Succeeds<OQS_KEM_##name##_encaps>, \
        Succeeds<OQS_KEM_##name##_decaps>                                      \
  }

constexpr HQRTKEM kMLKEM512 = OQS_KEM_ROW(ml_kem_512);
constexpr HQRTKEM kMLKEM768 = OQS_KEM_ROW(ml_kem_768);
constexpr HQRTKEM kMLKEM1024 = OQS_KEM_ROW(ml_kem_1024);
#if defined(HQRT_BENCHMARK_ALGORITHMS)
constexpr HQRTKEM kHQC128 = OQS_KEM_ROW(hqc_128);
#endif

// A group that libssl does not know yet also needs its name in `kNamedGroups`.
constexpr HQRTGroup kGroups[] = {
    {SSL_GROUP_X25519_MLKEM768, &kMLKEM768, SSL_GROUP_X25519,
     HQRTGroup::Order::kKEMFirst},
    {SSL_GROUP_SECP256R1_MLKEM768, &kMLKEM768, SSL_GROUP_SECP256R1,
     HQRTGroup::Order::kClassicalFirst},
    {SSL_GROUP_SECP384R1_MLKEM1024, &kMLKEM1024, SSL_GROUP_SECP384R1,
     HQRTGroup::Order::kClassicalFirst},
    {SSL_GROUP_MLKEM512, &kMLKEM512, 0, HQRTGroup::Order::kKEMFirst},
    {SSL_GROUP_MLKEM768, &kMLKEM768, 0, HQRTGroup::Order::kKEMFirst},
    {SSL_GROUP_MLKEM1024, &kMLKEM1024, 0, HQRTGroup::Order::kKEMFirst},
#if defined(HQRT_BENCHMARK_ALGORITHMS)
    {kGroupX25519HQC128, &kHQC128, SSL_GROUP_X25519,
     HQRTGroup::Order::kKEMFirst},
#endif
};

// BeginOperation counts a KEM operation. The first one also makes liboqs draw
// from libcrypto's generator, so that the process has only one.
void BeginOperation(SSLImpl *ssl) {
  static CRYPTO_once_t once = CRYPTO_ONCE_INIT;
  CRYPTO_once(&once, [] {
    OQS_randombytes_custom_algorithm(
        [](uint8_t *out, size_t len) { RAND_bytes(out, len); });
  });
  ssl->s3->hqrt.kem_operations++;
}

// A KEMKeyShare is any row of `kGroups`.
class KEMKeyShare : public SSLKeyShare {
 public:
  KEMKeyShare(SSLImpl *ssl, const HQRTGroup *group,
              UniquePtr<SSLKeyShare> classical)
      : ssl_(ssl), group_(group), classical_(std::move(classical)) {}

  uint16_t GroupID() const override { return group_->id; }

  bool Generate(CBB *out) override {
    const HQRTKEM *kem = group_->kem;
    Array<uint8_t> public_key;
    ScopedCBB classical;
    BeginOperation(ssl_);
    return public_key.InitForOverwrite(kem->public_key_len) &&
           private_key_.InitForOverwrite(kem->private_key_len) &&
           kem->generate(public_key.data(), private_key_.data()) &&
           CBB_init(classical.get(), 32) &&
           (!classical_ || classical_->Generate(classical.get())) &&
           Join(out, CBBAsSpan(classical.get()), public_key);
  }

  bool Encap(CBB *out_ciphertext, Array<uint8_t> *out_secret,
             uint8_t *out_alert, Span<const uint8_t> peer_key) override {
    auto peer = group_->Split(peer_key, group_->kem->public_key_len);
    Array<uint8_t> ciphertext, kem_secret, classical_secret;
    ScopedCBB classical;
    if (!peer || !CBB_init(classical.get(), 32) ||
        !hqrt_kem_encap(ssl_, group_->kem, &ciphertext, &kem_secret,
                        peer->kem) ||
        (classical_ && !classical_->Encap(classical.get(), &classical_secret,
                                          out_alert, peer->classical))) {
      return RejectShare(out_alert);
    }
    *out_alert = SSL_AD_INTERNAL_ERROR;
    return Join(out_ciphertext, CBBAsSpan(classical.get()), ciphertext) &&
           JoinSecrets(out_secret, classical_secret, kem_secret);
  }

  bool Decap(Array<uint8_t> *out_secret, uint8_t *out_alert,
             Span<const uint8_t> ciphertext) override {
    auto peer = group_->Split(ciphertext, group_->kem->ciphertext_len);
    Array<uint8_t> kem_secret, classical_secret;
    if (!peer ||
        !hqrt_kem_decap(ssl_, group_->kem, &kem_secret, peer->kem,
                        private_key_) ||
        (classical_ &&
         !classical_->Decap(&classical_secret, out_alert, peer->classical))) {
      return RejectShare(out_alert);
    }
    // H5: tickets may need `dk_C`. The classical key dies with this object.
    ssl_->s3->hqrt.decapsulation_key = std::move(private_key_);
    *out_alert = SSL_AD_INTERNAL_ERROR;
    return JoinSecrets(out_secret, classical_secret, kem_secret);
  }

 private:
  static bool RejectShare(uint8_t *out_alert) {
    *out_alert = SSL_AD_ILLEGAL_PARAMETER;
    OPENSSL_PUT_ERROR(SSL, SSL_R_BAD_ECPOINT);
    return false;
  }

  bool Join(CBB *out, Span<const uint8_t> classical,
            Span<const uint8_t> kem) const {
    const bool kem_first = group_->order == HQRTGroup::Order::kKEMFirst;
    const Span<const uint8_t> first = kem_first ? kem : classical;
    const Span<const uint8_t> second = kem_first ? classical : kem;
    return CBB_add_bytes(out, first.data(), first.size()) &&
           CBB_add_bytes(out, second.data(), second.size());
  }

  bool JoinSecrets(Array<uint8_t> *out, Span<const uint8_t> classical,
                   Span<const uint8_t> kem) const {
    ScopedCBB cbb;
    return CBB_init(cbb.get(), classical.size() + kem.size()) &&
           Join(cbb.get(), classical, kem) && CBBFinishArray(cbb.get(), out);
  }

  SSLImpl *const ssl_;
  const HQRTGroup *const group_;
  const UniquePtr<SSLKeyShare> classical_;
  Array<uint8_t> private_key_;
};

}  // namespace

std::optional<HQRTGroup::Halves> HQRTGroup::Split(Span<const uint8_t> in,
                                                  size_t kem_len) const {
  // The classical half's own code checks its exact length.
  if (classical_id == 0 ? in.size() != kem_len : in.size() <= kem_len) {
    return std::nullopt;
  }
  const size_t classical_len = in.size() - kem_len;
  if (order == Order::kKEMFirst) {
    return Halves{in.last(classical_len), in.first(kem_len)};
  }
  return Halves{in.first(classical_len), in.last(kem_len)};
}

const HQRTGroup *hqrt_find_group(uint16_t id) {
  for (const HQRTGroup &group : kGroups) {
    if (group.id == id) {
      return &group;
    }
  }
  return nullptr;
}

bool hqrt_is_hybrid_group(uint16_t id) {
  const HQRTGroup *group = hqrt_find_group(id);
  return group != nullptr && group->classical_id != 0;
}

bool hqrt_is_draft_group(uint16_t id) {
  return id == SSL_GROUP_X25519_KYBER768_DRAFT00 ||
         id == SSL_GROUP_P256_KYBER768_DRAFT00;
}

bool hqrt_kem_encap(SSLImpl *ssl, const HQRTKEM *kem,
                    Array<uint8_t> *out_ciphertext, Array<uint8_t> *out_secret,
                    Span<const uint8_t> public_key) {
  BeginOperation(ssl);
  // FIPS 203, section 7.2. The modulus check is inside `encap`.
  return public_key.size() == kem->public_key_len &&
         out_ciphertext->InitForOverwrite(kem->ciphertext_len) &&
         out_secret->InitForOverwrite(kem->secret_len) &&
         kem->encap(out_ciphertext->data(), out_secret->data(),
                    public_key.data());
}

bool hqrt_kem_decap(SSLImpl *ssl, const HQRTKEM *kem,
                    Array<uint8_t> *out_secret, Span<const uint8_t> ciphertext,
                    Span<const uint8_t> private_key) {
  BeginOperation(ssl);
  // FIPS 203, section 7.3. The hash check is inside `decap`.
  return ciphertext.size() == kem->ciphertext_len &&
         private_key.size() == kem->private_key_len &&
         out_secret->InitForOverwrite(kem->secret_len) &&
         kem->decap(out_secret->data(), ciphertext.data(), private_key.data());
}

UniquePtr<SSLKeyShare> hqrt_create_key_share(SSL_HANDSHAKE *hs,
                                             uint16_t group_id) {
  const HQRTGroup *group = hqrt_find_group(group_id);
  if (!hs->config->hqrt || group == nullptr) {
    // Without HQRT, a group that upstream has stays upstream's.
    UniquePtr<SSLKeyShare> stock = SSLKeyShare::Create(group_id);
    if (stock != nullptr || group == nullptr) {
      return stock;
    }
  }
  UniquePtr<SSLKeyShare> classical;
  if (group->classical_id != 0) {
    classical = SSLKeyShare::Create(group->classical_id);
    if (classical == nullptr) {
      return nullptr;
    }
  }
  return MakeUnique<KEMKeyShare>(hs->ssl, group, std::move(classical));
}

BSSL_NAMESPACE_END

const char *SSL_hqrt_kem_implementation() {
#if defined(OQS_ENABLE_KEM_ml_kem_768_x86_64)
  if (OQS_CPU_has_extension(OQS_CPU_EXT_AVX2) &&
      OQS_CPU_has_extension(OQS_CPU_EXT_BMI2) &&
      OQS_CPU_has_extension(OQS_CPU_EXT_POPCNT)) {
    return "avx2";
  }
#elif defined(OQS_ENABLE_KEM_ml_kem_768_aarch64)
  if (OQS_CPU_has_extension(OQS_CPU_EXT_ARM_NEON)) {
    return "neon";
  }
#endif
  return "portable";
}
