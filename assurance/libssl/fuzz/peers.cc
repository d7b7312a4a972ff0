// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

#include "peers.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/x509.h>

#include <fstream>
#include <map>
#include <random>
#include <set>
#include <string>

#include "ssl/internal.h"

using namespace bssl;

namespace {

uint64_t g_milliseconds;
std::mt19937_64 g_random;
// The secrets outlast an input, as the targets' honest tickets do.
std::map<Bytes, Bytes> g_secrets;
std::set<Bytes> g_spent;
const SSL_PROTOCOL_METHOD *g_tls_method;

Peer *PeerOf(const SSL *ssl) {
  return static_cast<Peer *>(SSL_get_app_data(ssl));
}

int FindTicketKey(void *, SSL_HQRT_TICKET_KEY *key, int seal) {
  const Bytes name(sizeof(key->name), kTicketKeyByte);
  if (seal) {
    std::copy(name.begin(), name.end(), key->name);
  }
  std::fill_n(key->secret, sizeof(key->secret), kTicketKeyByte);
  return std::equal(name.begin(), name.end(), key->name);
}

// An ID is the start of its secret, and so does not depend on earlier inputs.
const SSL_HQRT_SECRET_STORE kStore = {
    [](void *, uint8_t *out_id, const uint8_t *secret, uint64_t expires_at) {
      REQUIRE(expires_at >= Now());
      std::copy_n(secret, SSL_HQRT_SECRET_ID_LENGTH, out_id);
      g_secrets[Bytes(secret, secret + SSL_HQRT_SECRET_ID_LENGTH)].assign(
          secret, secret + SSL_HQRT_SECRET_LENGTH);
      return 1;
    },
    [](void *, SSL *, uint8_t *out_secret, const uint8_t *id_bytes) {
      const Bytes id(id_bytes, id_bytes + SSL_HQRT_SECRET_ID_LENGTH);
      const Bytes secret = SecretOf(id);
      if (!g_spent.insert(id).second) {
        return ssl_hqrt_take_duplicate;
      }
      std::copy(secret.begin(), secret.end(), out_secret);
      return ssl_hqrt_take_first_use;
    },
};

// Ed25519, because its signatures take no randomness.
void AddCertificate(SSL_CTX *ctx) {
  const uint8_t seed[32] = {};
  const uint16_t algorithm = SSL_SIGN_ED25519;
  UniquePtr<EVP_PKEY> key(EVP_PKEY_new_raw_private_key(
      EVP_PKEY_ED25519, nullptr, seed, sizeof(seed)));
  UniquePtr<X509> leaf(X509_new());
  REQUIRE(ASN1_TIME_set_posix(X509_getm_notBefore(leaf.get()), kStart) &&
          ASN1_TIME_set_posix(X509_getm_notAfter(leaf.get()), kStart + 3600) &&
          X509_set_pubkey(leaf.get(), key.get()) &&
          X509_sign(leaf.get(), key.get(), nullptr) &&
          SSL_CTX_use_certificate(ctx, leaf.get()) &&
          SSL_CTX_use_PrivateKey(ctx, key.get()) &&
          SSL_CTX_set_verify_algorithm_prefs(ctx, &algorithm, 1));
}

SSL_CTX *NewContext(const SSL_METHOD *method) {
  SSL_CTX *ctx = SSL_CTX_new(method);
  const uint8_t upstream_ticket_keys[48] = {};
  AddCertificate(ctx);
  SSL_CTX_set_tlsext_ticket_keys(ctx, upstream_ticket_keys, 48);
  SSL_CTX_set_hqrt_ticket_key_cb(ctx, FindTicketKey, nullptr);
  SSL_CTX_set_hqrt_secret_store(ctx, &kStore, nullptr);
  SSL_CTX_set_early_data_enabled(ctx, 1);
  SSL_CTX_set_current_time_cb(ctx, [](const SSL *, timeval *now) {
    now->tv_sec = Now();
    now->tv_usec = g_milliseconds % 1000 * 1000;
  });
  SSL_CTX_set_session_cache_mode(ctx, SSL_SESS_CACHE_CLIENT);
  SSL_CTX_sess_set_new_cb(ctx, [](SSL *ssl, SSL_SESSION *session) {
    PeerOf(ssl)->tickets.emplace_back(session);
    return 1;
  });
  return ctx;
}

SSL_CTX *Context(Transport transport) {
  static SSL_CTX *const tls = NewContext(TLS_method());
  static SSL_CTX *const dtls = NewContext(DTLS_method());
  return transport == Transport::kTLS ? tls : dtls;
}

// Each write is an entry of `outbox`, and so a datagram.
BIO_METHOD *NewMailbox() {
  BIO_METHOD *method = BIO_meth_new(BIO_TYPE_NONE, "mailbox");
  BIO_meth_set_write(method, [](BIO *bio, const char *data, int len) {
    auto *peer = static_cast<Peer *>(BIO_get_data(bio));
    peer->outbox.emplace_back(data, data + len);
    return len;
  });
  BIO_meth_set_read(method, [](BIO *bio, char *out, int max) {
    auto *peer = static_cast<Peer *>(BIO_get_data(bio));
    if (peer->inbox.empty()) {
      BIO_set_retry_read(bio);
      return -1;
    }
    Bytes &next = peer->inbox.front();
    const size_t len = std::min<size_t>(max, next.size());
    std::copy_n(next.begin(), len, out);
    next.erase(next.begin(), next.begin() + len);
    if (next.empty() || SSL_is_dtls(peer->ssl())) {
      peer->inbox.pop_front();
    }
    return static_cast<int>(len);
  });
  BIO_meth_set_ctrl(method, [](BIO *, int command, long, void *) -> long {
    return command == BIO_CTRL_FLUSH;
  });
  return method;
}

// Rebind gives an edited ClientHello the binder that it needs.
void Rebind(const SSL_HANDSHAKE *hs, Bytes *hello) {
  const SSLPreSharedKey &psk = hs->pre_shared_keys[0];
  size_t len = EVP_MD_size(ssl_pre_shared_key_hash(psk));
  REQUIRE(tls13_psk_binder(hs, Span(*hello).last(len), &len, psk,
                           hs->transcript, *hello, 3 + len));
}

bool EditAndAddMessage(SSLImpl *ssl, Array<uint8_t> whole) {
  Peer *const peer = PeerOf(ssl);
  const uint8_t type = whole[0];
  if (type <= Message::kNewSessionTicket ||
      type == Message::kEncryptedExtensions) {
    Message message(type, Bytes(whole.begin() + 4, whole.end()));
    const auto honest_psk = message.Get(TLSEXT_TYPE_pre_shared_key);
    if (peer->edit) {
      peer->edit(&message);
    }
    Bytes body = message.Body();
    if (type == Message::kClientHello && honest_psk &&
        honest_psk == message.Get(TLSEXT_TYPE_pre_shared_key)) {
      Rebind(ssl->s3->hs.get(), &body);
    }
    REQUIRE(whole.CopyFrom(Bytes{type} + Prefixed(body, 3)));
    peer->sent.push_back(std::move(message));
  }
  return g_tls_method->add_message(ssl, std::move(whole));
}

void InterceptMessages(SSLImpl *ssl) {
  static SSL_PROTOCOL_METHOD method;
  g_tls_method = ssl->method;
  method = *g_tls_method;
  method.add_message = EditAndAddMessage;
  ssl->method = &method;
}

}  // namespace

void Reset() {
  g_milliseconds = 0;
  g_random.seed(0);
  g_spent.clear();
  ERR_clear_error();
}

Bytes SecretOf(const Bytes &id) {
  // IDs are sealed, so libssl asks only for those that the store has made.
  REQUIRE(g_secrets.count(id));
  return g_secrets[id];
}

void AdvanceMilliseconds(uint64_t milliseconds) {
  g_milliseconds += milliseconds;
}

uint64_t Now() { return kStart + g_milliseconds / 1000; }

bool IsHybrid(uint16_t group) { return group >= 0x11eb && group <= 0x11ed; }

bool IsPostQuantum(uint16_t group) {
  return IsHybrid(group) || (group >= 0x0200 && group <= 0x0202);
}

SSL_HQRT_CONFIG DefaultConfig() {
  SSL_HQRT_CONFIG config;
  SSL_HQRT_CONFIG_init(&config);
  return config;
}

SSL_HQRT_TICKET_INFO InfoOf(const SSL_SESSION *session) {
  SSL_HQRT_TICKET_INFO info;
  SSL_SESSION_get_hqrt_info(session, &info);
  return info;
}

Bytes Encode(const SSL_SESSION *session) {
  uint8_t *bytes;
  size_t len;
  REQUIRE(SSL_SESSION_to_bytes(session, &bytes, &len));
  UniquePtr<uint8_t> owner(bytes);
  return Bytes(bytes, bytes + len);
}

UniquePtr<SSL_SESSION> Decode(const Bytes &session) {
  return UniquePtr<SSL_SESSION>(SSL_SESSION_from_bytes(
      session.data(), session.size(), Context(Transport::kTLS)));
}

Peer::Peer(Transport transport, Role role,
           const std::optional<SSL_HQRT_CONFIG> &config)
    : ssl_(SSL_new(Context(transport))) {
  static BIO_METHOD *const mailbox = NewMailbox();
  BIO *bio = BIO_new(mailbox);
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl(), bio, bio);
  SSL_set_app_data(ssl(), this);
  role == Role::kServer ? SSL_set_accept_state(ssl())
                        : SSL_set_connect_state(ssl());
  REQUIRE(!config || SSL_set_hqrt(ssl(), &*config));
  REQUIRE(SSL_set1_groups_list(ssl(), "X25519MLKEM768:X25519"));
  if (transport == Transport::kTLS) {
    InterceptMessages(FromOpaque(ssl()));
  } else {
    SSL_set_options(ssl(), SSL_OP_NO_QUERY_MTU);
    REQUIRE(SSL_set_mtu(ssl(), 4096) &&
            SSL_set_max_proto_version(ssl(), DTLS1_3_VERSION) &&
            SSL_set_min_proto_version(ssl(), DTLS1_3_VERSION));
  }
}

SSL_HQRT_STATUS Peer::Status() const {
  SSL_HQRT_STATUS status;
  SSL_get_hqrt_status(ssl(), &status);
  return status;
}

const Message *Peer::Sent(Message::Type type, size_t index) const {
  for (const Message &message : sent) {
    if (message.type == type && index-- == 0) {
      return &message;
    }
  }
  return nullptr;
}

const Message *Peer::LastSent(Message::Type type) const {
  const Message *second = Sent(type, 1);
  return second != nullptr ? second : Sent(type);
}

std::vector<Bytes> Peer::Step() {
  static uint8_t buffer[SSL3_RT_MAX_PLAIN_LENGTH];
  std::vector<Bytes> received;
  while (!failed) {
    const int len = SSL_read(ssl(), buffer, sizeof(buffer));
    const int error = SSL_get_error(ssl(), len);
    if (len > 0) {
      received.emplace_back(buffer, buffer + len);
    } else if (error == SSL_ERROR_EARLY_DATA_REJECTED) {
      SSL_reset_early_data_reject(ssl());
    } else if (error == SSL_ERROR_WANT_READ) {
      break;
    } else {
      failed = true;
    }
  }
  if (!failed && Finished() && SSL_is_server(ssl()) && !SSL_is_dtls(ssl())) {
    SSL_write(ssl(), "", 0);  // Tickets wait for a write.
  }
  return received;
}

void Peer::SendTo(Peer *other) {
  std::move(outbox.begin(), outbox.end(), std::back_inserter(other->inbox));
  outbox.clear();
}

void RunConnection(Peer *client, Peer *server) {
  do {
    server->SendTo(client);
    client->Step();
    client->SendTo(server);
    server->Step();
  } while (!server->outbox.empty());
}

// The linker sends libssl's, libcrypto's and liboqs's calls here.
extern "C" int __wrap_RAND_bytes(uint8_t *out, size_t len) {
  std::generate_n(out, len, [] { return static_cast<uint8_t>(g_random()); });
  return 1;
}

extern "C" int LLVMFuzzerInitialize(int *, char ***) {
  const std::vector<Bytes> seeds = Seeds();
  if (const char *folder = getenv("WRITE_SEEDS_TO")) {
    for (size_t i = 0; i < seeds.size(); i++) {
      std::ofstream file(folder + ("/seed-" + std::to_string(i)));
      file << std::string(seeds[i].begin(), seeds[i].end());
      REQUIRE(file.good());
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  Reset();
  Run(Reader(Bytes(data, data + len)));
  return 0;
}
