// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// Fuzzes tickets (H15): sealed, as the server's plaintext, and as the session
// that a client stores. A live peer then uses whatever was accepted.

#include <openssl/aead.h>
#include <openssl/bytestring.h>
#include <openssl/digest.h>
#include <openssl/hkdf.h>
#include <openssl/mem.h>

#include "peers.h"

namespace {

enum Subject : uint8_t {
  kSealedTicket,
  kServerSession,
  kServerField,
  kClientSession,
  kClientField,
  kStatelessSession,
  kSubjects,
};

constexpr CBS_ASN1_TAG kFieldTag =
    CBS_ASN1_CONSTRUCTED | CBS_ASN1_CONTEXT_SPECIFIC | 127;
constexpr uint64_t kAges[] = {0, 3600, 8 * 3600};
constexpr size_t kMaxInput = 8192;
constexpr uint8_t kStateless = 1, kSingleUse = 2;

Bytes TicketKey() { return Bytes(32, kTicketKeyByte); }

// MixedKey is the key of the session in a single-use ticket.
Bytes MixedKey(const Bytes &secret) {
  const uint8_t label[] = "HQRT single-use ticket";
  const Bytes both = TicketKey() + secret;
  Bytes key(32);
  REQUIRE(HKDF(key.data(), key.size(), EVP_sha256(), both.data(), both.size(),
               nullptr, 0, label, sizeof(label) - 1));
  return key;
}

// Crypt seals or opens a part of a ticket, with a nonce of zeros.
Bytes Crypt(decltype(EVP_AEAD_CTX_seal) *function, const Bytes &key,
            const Bytes &in, const Bytes &bindings) {
  const Bytes nonce(12);
  bssl::ScopedEVP_AEAD_CTX aead;
  Bytes out(in.size() + 16);
  size_t len;
  REQUIRE(EVP_AEAD_CTX_init(aead.get(), EVP_aead_aes_256_gcm_siv(), key.data(),
                            key.size(), 16, nullptr) &&
          function(aead.get(), out.data(), &len, out.size(), nonce.data(),
                   nonce.size(), in.data(), in.size(), bindings.data(),
                   bindings.size()));
  out.resize(len);
  return out;
}

// A Layout is a session cut before its last element, if that is our field.
struct Layout {
  explicit Layout(const Bytes &session) {
    CBS whole(session), elements, element, wrapper, body;
    if (!CBS_get_asn1(&whole, &elements, CBS_ASN1_SEQUENCE)) {
      return;
    }
    while (!CBS_peek_asn1_tag(&elements, kFieldTag) &&
           CBS_get_any_asn1_element(&elements, &element, nullptr, nullptr)) {
      others.insert(others.end(), element.data, element.data + element.len);
    }
    if (CBS_get_asn1(&elements, &wrapper, kFieldTag) &&
        CBS_get_asn1(&wrapper, &body, CBS_ASN1_OCTETSTRING)) {
      field.emplace(body.data, body.data + body.len);
    }
  }

  Bytes With(const Bytes &new_field) const {
    bssl::ScopedCBB cbb;
    CBB elements, wrapper;
    REQUIRE(CBB_init(cbb.get(), 0) &&
            CBB_add_asn1(cbb.get(), &elements, CBS_ASN1_SEQUENCE) &&
            CBB_add_bytes(&elements, others.data(), others.size()) &&
            CBB_add_asn1(&elements, &wrapper, kFieldTag) &&
            CBB_add_asn1_octet_string(&wrapper, new_field.data(),
                                      new_field.size()) &&
            CBB_flush(cbb.get()));
    return Bytes(CBB_data(cbb.get()), CBB_data(cbb.get()) + CBB_len(cbb.get()));
  }

  Bytes others;
  std::optional<Bytes> field;
};

// A Label is the field as the specification reads it.
struct Label {
  explicit Label(const Bytes &session) {
    if (const std::optional<Bytes> field = Layout(session).field) {
      Reader reader(*field);
      const uint64_t version = reader.Number();
      origin = reader.Number();
      root_group = reader.Number(2);
      hops_left = reader.Number(2);
      deadline = reader.Number(8);
      valid = version == 1 && origin <= 2 &&
              (field->size() == 14 || field->size() == 30);
    }
  }

  // A ticket that names a classical root must not count as post-quantum.
  bool RootFitsOrigin() const {
    return origin == ssl_hqrt_origin_classical ||
           (origin == ssl_hqrt_origin_pq ? IsPostQuantum
                                         : IsHybrid)(root_group);
  }

  bool valid = true;
  uint64_t origin = 0, root_group = 0, hops_left = 0, deadline = 0;
};

// Both ends of a ticket's life use an ALPN protocol that has to be shortened.
struct Pair {
  explicit Pair(uint8_t client_verify_mode, const SSL_HQRT_CONFIG &config)
      : client(Transport::kTLS, Role::kClient, config),
        server(Transport::kTLS, Role::kServer),
        verify_mode(client_verify_mode) {
    const Bytes protocols = Prefixed(Bytes(20, 'p'), 1);
    SSL_set_alpn_protos(client.ssl(), protocols.data(), protocols.size());
    Configure(&server);
  }

  void Configure(Peer *new_server) const {
    SSL_set_verify(new_server->ssl(), verify_mode,
                   [](int, X509_STORE_CTX *) { return 1; });
    SSL_CTX_set_alpn_select_cb(
        SSL_get_SSL_CTX(new_server->ssl()),
        [](SSL *, const uint8_t **out, uint8_t *len, const uint8_t *offered,
           unsigned, void *) {
          *len = offered[0];
          *out = offered + 1;
          return SSL_TLSEXT_ERR_OK;
        },
        nullptr);
  }

  Peer client, server;
  uint8_t verify_mode;
};

struct Honest {
  explicit Honest(uint8_t mode) : verify_mode(mode) {
    Pair pair(verify_mode, DefaultConfig());
    RunConnection(&pair.client, &pair.server);
    const uint8_t *bytes;
    size_t len;
    SSL_SESSION_get0_ticket(pair.client.tickets.at(0).get(), &bytes, &len);
    ticket.assign(bytes, bytes + len);
    stored = Encode(pair.client.tickets[0].get());
    Reader reader(ticket);
    REQUIRE(reader.Number() == kSingleUse);
    key_name = reader.Take(8);
    sealed_id = reader.Take(28);
    key = MixedKey(SecretOf(
        Crypt(EVP_AEAD_CTX_open, TicketKey(), sealed_id, {kSingleUse})));
    plaintext =
        Crypt(EVP_AEAD_CTX_open, key, reader.Rest(), Bindings(kSingleUse));
  }

  Bytes Bindings(uint8_t version) const { return {version, 0, verify_mode, 0}; }

  Bytes Seal(const Bytes &session) const {
    return Bytes{kSingleUse} + key_name + sealed_id +
           Crypt(EVP_AEAD_CTX_seal, key, session, Bindings(kSingleUse));
  }

  Bytes SealStateless(const Bytes &session) const {
    return Bytes{kStateless} + key_name + Bytes(12) +
           Crypt(EVP_AEAD_CTX_seal, TicketKey(), session, Bindings(kStateless));
  }

  uint8_t verify_mode;
  Bytes ticket, stored, key_name, sealed_id, key, plaintext;
};

// A ticket without a client certificate, or with one that lasts an hour.
const Honest &ChooseHonest(Reader *input) {
  static const Honest choices[] = {Honest(SSL_VERIFY_NONE),
                                   Honest(SSL_VERIFY_PEER)};
  return input->OneOf(choices);
}

// OfferToServer returns whether the server takes up `ticket`, which holds
// `plaintext` if it opens at all.
bool OfferToServer(Pair *pair, const Honest &honest, const Bytes &ticket,
                   const Bytes &plaintext) {
  const auto session = Decode(honest.stored);
  REQUIRE(SSL_SESSION_set_ticket(session.get(), ticket.data(), ticket.size()));
  SSL_set_session(pair->client.ssl(), session.get());
  pair->client.Step();
  Peer twin(Transport::kTLS, Role::kServer);
  twin.inbox = pair->client.outbox;
  RunConnection(&pair->client, &pair->server);
  const SSL *const server = pair->server.ssl();
  if (!pair->server.Sent(Message::kEncryptedExtensions) ||
      !SSL_session_reused(server)) {
    return false;
  }

  const Label label(plaintext);
  REQUIRE(label.valid && label.origin != ssl_hqrt_origin_classical);
  REQUIRE(label.RootFitsOrigin());
  if (pair->server.Status().mode == ssl_hqrt_mode_inherit) {
    REQUIRE(label.origin == ssl_hqrt_origin_hqrt && Now() < label.deadline);
    const Message *next = pair->server.Sent(Message::kNewSessionTicket);
    Reader terms(next ? *next->Get(TLSEXT_TYPE_hqrt) : Bytes());
    REQUIRE(terms.Number(2) < std::min<uint64_t>(label.hops_left, 32));
    REQUIRE(terms.Number(4) <=
            std::min<uint64_t>(label.deadline - Now(), 8 * 3600));
  }
  // H11 and H16.
  if (ticket[0] == kStateless) {
    REQUIRE(pair->server.Status().mode != ssl_hqrt_mode_inherit);
    REQUIRE(!SSL_early_data_accepted(server));
  } else {
    pair->Configure(&twin);
    twin.Step();
    REQUIRE(!SSL_session_reused(twin.ssl()) &&
            !SSL_early_data_accepted(twin.ssl()));
    REQUIRE(twin.Status().refusal == ssl_hqrt_refusal_replay);
  }
  return true;
}

// LoadInClient returns whether `stored` is read and then resumed.
bool LoadInClient(Pair *pair, const Bytes &stored) {
  const auto session = Decode(stored);
  if (session == nullptr) {
    return false;
  }
  const Label label(stored);
  const SSL_HQRT_TICKET_INFO info = InfoOf(session.get());
  REQUIRE(label.valid && info.origin == label.origin &&
          info.root_group == label.root_group &&
          info.hops_left == label.hops_left &&
          info.compact_deadline == label.deadline);
  const Bytes encoded = Encode(session.get());
  const auto again = Decode(encoded);
  REQUIRE(again != nullptr && Encode(again.get()) == encoded);

  SSL_set_session(pair->client.ssl(), session.get());
  pair->client.Step();
  const Message *hello = pair->client.Sent(Message::kClientHello);
  if (hello != nullptr && hello->Get(TLSEXT_TYPE_pre_shared_key)) {
    REQUIRE(label.RootFitsOrigin());
    // H9 and H10.
    REQUIRE(!hello->Get(TLSEXT_TYPE_early_data) ||
            label.origin != ssl_hqrt_origin_classical);
    if (pair->client.Status().kem_operations == 0) {
      REQUIRE(label.origin == ssl_hqrt_origin_hqrt && label.hops_left > 0 &&
              Now() < label.deadline);
    }
  }
  RunConnection(&pair->client, &pair->server);
  return pair->client.Finished() && SSL_session_reused(pair->client.ssl());
}

bool Resumes(Reader input) {
  const uint8_t subject = input.Number() % kSubjects;
  const Honest &honest = ChooseHonest(&input);
  const uint64_t age = input.OneOf(kAges);
  AdvanceMilliseconds(1000 * age);
  SSL_HQRT_CONFIG config = DefaultConfig();
  config.compact_hops = input.Number();
  Pair pair(honest.verify_mode, config);
  Bytes bytes = input.Take(kMaxInput);

  switch (subject) {
    case kSealedTicket: {
      const bool resumed =
          OfferToServer(&pair, honest, bytes, honest.plaintext);
      const bool expired = honest.verify_mode != SSL_VERIFY_NONE && age >= 3600;
      REQUIRE(resumed == (bytes == honest.ticket && !expired));
      REQUIRE(pair.client.Finished() && pair.server.Finished());
      return resumed;
    }
    case kServerField:
      bytes = Layout(honest.plaintext).With(bytes);
      [[fallthrough]];
    case kServerSession:
      return OfferToServer(&pair, honest, honest.Seal(bytes), bytes);
    case kStatelessSession:
      return OfferToServer(&pair, honest, honest.SealStateless(bytes), bytes);
    case kClientField:
      return LoadInClient(&pair, Layout(honest.stored).With(bytes));
    default:
      return LoadInClient(&pair, bytes);
  }
}

}  // namespace

std::vector<Bytes> Seeds() {
  std::vector<Bytes> seeds;
  for (uint8_t which : {0, 1}) {
    Reset();
    Reader choice({which});
    const Honest &honest = ChooseHonest(&choice);
    const Bytes subjects[kSubjects] = {
        honest.ticket, honest.plaintext, *Layout(honest.plaintext).field,
        honest.stored, *Layout(honest.stored).field, honest.plaintext};
    for (uint8_t subject = 0; subject < kSubjects; subject++) {
      for (uint8_t hops : {32, 0}) {
        seeds.push_back(Bytes{subject, which, 0, hops} + subjects[subject]);
        Reset();
        REQUIRE(Resumes(Reader(seeds.back())));
      }
    }
  }
  return seeds;
}

void Run(Reader input) { Resumes(std::move(input)); }
